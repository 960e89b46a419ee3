"""Decides how each workload is to be judged. Nothing is measured here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from regressgate.compare.findings import Judgement
from regressgate.config.definition import definition_changes, definition_of
from regressgate.config.discovery.suite import stands_in
from regressgate.config.load import load_workloads
from regressgate.config.project import Project
from regressgate.gate.context import RunContext
from regressgate.git.commands import is_shallow
from regressgate.measure.code import (
    changed_requirements,
    find_exact_commit,
    find_recording_commit,
    inputs_unchanged,
)
from regressgate.measure.machine import this_machine
from regressgate.model import notes
from regressgate.model.benchmark import BENCHMARK_KIND
from regressgate.model.errors import RegressgateError, WorkloadError
from regressgate.model.sample import Baseline, Record
from regressgate.model.workload import Workload
from regressgate.store.baselines import baseline_digest, baseline_path, load_baseline


@dataclass(frozen=True)
class Paired:
    """Side by side with a commit."""

    workload: Workload
    commit: str
    base: Project | None = None  # in the commit's checkout; None when the commit is a baseline's code
    output_may_differ: bool = False
    caveats: tuple[notes.Note, ...] = ()


@dataclass(frozen=True)
class Stored:
    """Against a baseline's samples."""

    workload: Workload
    baseline: Baseline

    def records_of_this_host(self) -> list[Record]:
        """Whatever their accelerator, which is not known until a worker has run. A current one is first."""
        host = this_machine(self.workload.env)
        found = (each for each in self.baseline.records if replace(each.machine, accelerator=None) == host)
        return sorted(found, key=lambda record: not self.baseline.is_current(record))


@dataclass(frozen=True)
class HeadOnly:
    """There is nothing to compare with. It still runs, so that a broken workload is not waved through."""

    workload: Workload
    reason: notes.Note


@dataclass(frozen=True)
class Done:
    """The verdict needs no sample."""

    workload: Workload
    judgement: Judgement


Plan = Paired | Stored | HeadOnly | Done


def plan_against_commit(context: RunContext, workloads: Sequence[Workload], commit: str) -> list[Plan]:
    base = context.sides.base_project(commit)
    new = _absent_on_base(context, workloads, commit)
    plans: list[Plan] = []
    for workload in workloads:
        if workload.id in new or stands_in(workload):
            plans.append(HeadOnly(workload, notes.NotOnBase(workload.kind == BENCHMARK_KIND)))
        else:  # a change that updates the baseline vouches for its output
            old, now = (baseline_digest(side.baselines, workload.id) for side in (base, context.project))
            plans.append(Paired(workload, commit, base, output_may_differ=now not in (None, old)))
    return plans


def _absent_on_base(context: RunContext, workloads: Sequence[Workload], commit: str) -> set[str]:
    """Their ids. When base's files cannot be read nothing shows that a workload is new, so each is tried."""
    try:
        catalog = load_workloads(context.sides.base_project(commit, strictly=True))
    except RegressgateError:
        return set()
    ids = {workload.id for workload in workloads} - {workload.id for workload in catalog.workloads}
    return {each for each in ids if not catalog.suite.may_hide(each)}


def plan_against_baseline(context: RunContext, workload: Workload, *, side_by_side: bool) -> Plan:
    """Against the baseline's samples, or `side_by_side` with the code that it measured."""
    try:
        baseline = load_baseline(context.project.baselines, workload.id)
        if baseline is None:
            return HeadOnly(workload, notes.NoBaseline())
        if side_by_side:
            return _with_baselines_code(context.project, workload, baseline)
    except RegressgateError as error:
        return Done(workload, Judgement.of_error(error))
    if changes := definition_changes(baseline.reference.definition, definition_of(workload)):
        return Done(workload, Judgement(verdict="stale", reason=changes))
    return Stored(workload, baseline)


def _with_baselines_code(project: Project, workload: Workload, baseline: Baseline) -> Paired:
    code, file = baseline.reference.code, baseline_path(project.baselines, baseline.id)
    caveats = () if inputs_unchanged(code, project) else (notes.InputsChanged(),)
    if commit := find_exact_commit(code, project, file):
        return Paired(workload, commit, caveats=caveats)
    if commit := find_recording_commit(code, project, file):
        return Paired(workload, commit, caveats=(*caveats, notes.InexactBase(commit)))
    if is_shallow(project.root):
        fix = "This clone is shallow: run `git fetch --unshallow`, or give actions/checkout `fetch-depth: 0`."
    else:
        fix = "Commit the code, run `regressgate update-baseline`, and commit the baseline."
    raise WorkloadError(f"Git does not hold the code that {project.shown(file)} measured. {fix}")


def plan_replay(
    context: RunContext, workload: Workload, record: Record, stored: Judgement
) -> Paired | notes.NoReplay:
    """A paired run against the code that a record measured, unless base would share what has changed."""
    project = context.project
    if stored.libraries or not inputs_unchanged(record.code, project):
        return notes.NoReplay("inputs")
    if record.definition.get("build") != definition_of(workload).get("build"):
        return notes.NoReplay("build")
    commit = find_exact_commit(record.code, project, baseline_path(project.baselines, workload.id))
    if commit is None:
        return notes.NoReplay("code")
    if workload.run and (files := changed_requirements(context.sides.top, commit)):
        return notes.NoReplay(Path(files[0]))  # a program's libraries are not known
    return Paired(workload, commit)
