"""Paired mode: head against a git revision, or against the code that each baseline measured."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from regressgate.config.discovery.suite import stands_in
from regressgate.config.load import load_workloads
from regressgate.config.project import with_own_settings
from regressgate.gate.accept import apply_acceptance
from regressgate.gate.context import RunContext, unmeasured
from regressgate.gate.pairs import settle
from regressgate.gate.stored import first_look
from regressgate.git.commands import is_shallow
from regressgate.measure.code import (
    changed_requirements,
    find_exact_commit,
    find_recording_commit,
    inputs_unchanged,
)
from regressgate.measure.sampler import Sampler
from regressgate.model.baseline import Baseline
from regressgate.model.benchmark import BENCHMARK_KIND, NoSuchTestError
from regressgate.model.errors import RegressgateError, WorkloadError
from regressgate.model.report import Comparison
from regressgate.model.workload import Workload
from regressgate.store.acceptances import baseline_digest
from regressgate.store.baselines import baseline_path, load_baseline


def against_commit(context: RunContext, workloads: Sequence[Workload], commit: str) -> Iterator[Comparison]:
    base = context.sides.base_project(commit)
    try:
        base = with_own_settings(base, context.project.root)  # or a renamed folder would make all of them new
        catalog = load_workloads(base)
        known = {workload.id for workload in catalog.workloads}
        known.update(workload.id for workload in workloads if catalog.suite.may_hide(workload.id))
    except RegressgateError:  # then nothing shows that a workload is new, so each is tried
        known = {workload.id for workload in workloads}
    for at, workload in enumerate(workloads):
        lacking = (
            "Base's tests lack it." if workload.kind == BENCHMARK_KIND else "Base's workload files lack it."
        )
        if workload.id not in known or stands_in(workload):
            yield first_look(context, workload, lacking)
            continue
        old, new = (baseline_digest(project.baselines, workload.id) for project in (base, context.project))
        try:
            comparison = _pair(context, workload, commit, at / len(workloads), new not in (None, old))
        except NoSuchTestError:  # its module imports only once it is built
            comparison = first_look(context, workload, lacking)
        yield apply_acceptance(comparison, context.project, base.root)


def against_baselines(context: RunContext, workloads: Sequence[Workload]) -> Iterator[Comparison]:
    for at, workload in enumerate(workloads):
        try:
            baseline = load_baseline(context.project.baselines, workload.id)
            if baseline is None:
                yield first_look(context, workload, "It has no baseline yet.")
                continue
            commit, notes = _replayed_commit(context, baseline)
        except RegressgateError as error:
            yield unmeasured(workload, error)
            continue
        comparison = _pair(context, workload, commit, at / len(workloads), False, may_be_new=False)
        yield apply_acceptance(replace(comparison, notes=(*comparison.notes, *notes)), context.project, None)


def same_libraries_note(context: RunContext, commits: set[str]) -> list[str]:
    changed = {path for commit in commits for path in changed_requirements(context.sides.top, commit)}
    files = ", ".join(sorted(changed))
    note = (
        f"The sides differ in {files}, but both ran with the same libraries. To judge the upgrade too, "
        "name base's interpreter with --regressgate-base-python."
    )
    return [note] if files else []


def _pair(
    context: RunContext,
    workload: Workload,
    commit: str,
    done: float,
    output_may_differ: bool,
    may_be_new: bool = True,
) -> Comparison:
    try:
        context.progress(f"{workload.id}: preparing base", done)
        sampler = Sampler(
            context.workers, [context.sides.base(workload, commit), context.sides.head(workload)]
        )
        comparison = settle(context, sampler, done=done, output_may_differ=output_may_differ)
    except RegressgateError as error:
        if isinstance(error, NoSuchTestError) and error.side == "base" and may_be_new:
            raise
        comparison = unmeasured(workload, error)
    return replace(comparison, base_commit=commit)


def _replayed_commit(context: RunContext, baseline: Baseline) -> tuple[str, list[str]]:
    project, code = context.project, baseline.reference.code
    file = baseline_path(project.baselines, baseline.id)
    notes = (
        [] if inputs_unchanged(code, project) else ["Its files outside git have changed since the baseline."]
    )
    if commit := find_exact_commit(code, project, file):
        return commit, notes
    if commit := find_recording_commit(code, project, file):
        inexact = (
            f"Git lacks the exact code that the baseline measured. Base is {commit[:10]}, which added it."
        )
        return commit, [*notes, inexact]
    if is_shallow(project.root):
        fix = "This clone is shallow: run `git fetch --unshallow`, or give actions/checkout `fetch-depth: 0`."
    else:
        fix = "Commit the code, run `regressgate update-baseline`, and commit the baseline."
    raise WorkloadError(f"Git does not hold the code that {project.shown(file)} measured. {fix}")
