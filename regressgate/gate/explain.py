"""Says why a workload regressed, from one more capture of each side. It never changes a verdict."""

import tempfile
from dataclasses import replace
from pathlib import Path

from regressgate.causes.capture import DetailedCapture, capture_in_detail
from regressgate.causes.rank import Seen, explain
from regressgate.causes.wording import describe
from regressgate.gate.context import RunContext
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
    context: RunContext,
    workload: Workload,
    comparison: Comparison,
    folder: Path,
    *,
    stored: bool,
    done: float,
) -> Comparison:
    """The comparison with its causes, and with its traces saved in the report `folder`."""
    if comparison.verdict != "regressed":
        return comparison
    context.progress(f"{workload.id}: finding the cause", done)
    try:
        with tempfile.TemporaryDirectory(prefix="regressgate-causes-") as scratch:
            return _explained(context, workload, comparison, folder, Path(scratch), stored)
    except Exception as error:  # whatever goes wrong here, the verdict must reach the user
        return replace(comparison, notes=(*comparison.notes, f"It could not be explained: {_said(error)}"))


def _explained(
    context: RunContext, workload: Workload, comparison: Comparison, folder: Path, scratch: Path, stored: bool
) -> Comparison:
    commit, work = _stored_base(context, workload) if stored else (comparison.base_commit, None)
    notes = [] if commit else [_HEAD_ALONE]
    base: DetailedCapture | None = None
    try:
        if commit:
            # With its work too, or head would be an iteration ahead, and a cache that grows would differ.
            side = context.sides.base(workload, commit)
            base = capture_in_detail(context.workers, side, scratch / "base", with_work=bool(work))
    except RegressgateError as error:
        notes.append(f"Base could not be captured, so the causes come from head alone: {_said(error)}")
    head = capture_in_detail(
        context.workers, context.sides.head(workload), scratch / "head", with_work=bool(work)
    )
    before = Seen(base.captures, base.sources, work) if base else Seen(work=work)
    causes = tuple(map(describe, explain(comparison, before, Seen(head.captures, head.sources, head.work))))
    traces: list[str | None] = [None, None]
    try:
        for at, capture in enumerate((base, head)):
            if capture and capture.trace:
                make_folder(folder)
                traces[at] = keep_trace(capture.trace, folder, workload.id, SIDES[at])
    except (OSError, RegressgateError) as error:
        notes.append(f"Its traces could not be saved: {_said(error)}")
    if not causes and head.captures:
        notes.append(_NOTHING)
    return replace(
        comparison, causes=causes, traces=(traces[0], traces[1]), notes=(*comparison.notes, *notes)
    )


def _stored_base(context: RunContext, workload: Workload) -> tuple[str | None, Work | None]:
    """The commit that holds just what the baseline measured, and its work if that was on this hardware."""
    project = context.project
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
