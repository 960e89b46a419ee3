"""Says why a workload regressed, from one more capture of each side. It never changes a verdict."""

import tempfile
from dataclasses import replace
from pathlib import Path

from regressgate.causes.capture import Closeup, take_closeup
from regressgate.causes.rank import Seen, explain
from regressgate.causes.wording import describe
from regressgate.gate.context import Bench
from regressgate.gate.publish import make_folder
from regressgate.measure.code import find_exact_commit
from regressgate.measure.machine import this_machine
from regressgate.model.errors import RegressgateError
from regressgate.model.report import Comparison
from regressgate.model.work import Work
from regressgate.model.workload import Workload
from regressgate.report import wording
from regressgate.store.baselines import baseline_path, load_baseline
from regressgate.store.reports import SIDES, keep_trace

_HEAD_ALONE = "Git lacks the baseline's code, so the causes come from head's lines and the baseline's sums."
_NOTHING = "A detailed capture does not show why it regressed."


def with_causes(
    bench: Bench, workload: Workload, comparison: Comparison, folder: Path, *, stored: bool, done: float
) -> Comparison:
    """The comparison with its causes, and with its traces saved in the report `folder`."""
    if comparison.verdict != "regressed":
        return comparison
    bench.progress(f"{workload.id}: finding the cause", done)
    try:
        with tempfile.TemporaryDirectory(prefix="regressgate-causes-") as scratch:
            return _explained(bench, workload, comparison, folder, Path(scratch), stored)
    except Exception as error:  # whatever goes wrong here, the verdict must reach the user
        return replace(comparison, notes=(*comparison.notes, f"It could not be explained: {_said(error)}"))


def _explained(
    bench: Bench, workload: Workload, comparison: Comparison, folder: Path, scratch: Path, stored: bool
) -> Comparison:
    commit, work = _stored_base(bench, workload) if stored else (comparison.base_commit, None)
    notes = [] if commit else [_HEAD_ALONE]
    base: Closeup | None = None
    try:
        if commit:
            # With its work too, or head would be an iteration ahead, and a cache that grows would differ.
            side = bench.sides.base(workload, commit)
            base = take_closeup(bench.workers, side, scratch / "base", with_work=bool(work))
    except RegressgateError as error:
        notes.append(f"Base could not be captured, so the causes come from head alone: {_said(error)}")
    head = take_closeup(bench.workers, bench.sides.head(workload), scratch / "head", with_work=bool(work))
    before = Seen(base.captures, base.sources, work) if base else Seen(work=work)
    causes = tuple(map(describe, explain(comparison, before, Seen(head.captures, head.sources, head.work))))
    traces: list[str | None] = [None, None]
    try:
        for at, closeup in enumerate((base, head)):
            if closeup and closeup.trace:
                make_folder(folder)
                traces[at] = keep_trace(closeup.trace, folder, workload.id, SIDES[at])
    except (OSError, RegressgateError) as error:
        notes.append(f"Its traces could not be saved: {_said(error)}")
    if not causes and head.captures:
        notes.append(_NOTHING)
    return replace(
        comparison, causes=causes, traces=(traces[0], traces[1]), notes=(*comparison.notes, *notes)
    )


def _stored_base(bench: Bench, workload: Workload) -> tuple[str | None, Work | None]:
    """The commit that holds just what the baseline measured, and its work if that was on this hardware."""
    project = bench.project
    baseline = load_baseline(project.baselines, workload.id)
    if baseline is None:
        return None, None
    host = this_machine(workload.env)
    current = (record for record in baseline.records if baseline.is_current(record))
    own = next((record for record in current if replace(record.machine, accelerator=None) == host), None)
    code = (own or baseline.reference).code
    commit = find_exact_commit(code, project, baseline_path(project.baselines, workload.id))
    return commit, own.evidence.work if own else None


def _said(error: Exception) -> str:
    return wording.first_line(str(error) if isinstance(error, RegressgateError) else repr(error))
