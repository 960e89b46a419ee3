"""Says why a workload regressed, from one more capture of each side. It never changes a verdict."""

import tempfile
from dataclasses import replace
from pathlib import Path

from regressgate.causes.capture import DetailedCapture, capture_in_detail
from regressgate.causes.rank import Seen, explain
from regressgate.causes.wording import describe
from regressgate.compare.findings import Judgement
from regressgate.gate.context import RunContext
from regressgate.gate.plan import Paired, Plan, Stored
from regressgate.gate.publish import make_folder
from regressgate.measure.code import find_exact_commit
from regressgate.model import notes
from regressgate.model.errors import RegressgateError
from regressgate.model.metric import DefaultMetric
from regressgate.model.report import Cause, Comparison
from regressgate.model.work import Work
from regressgate.report.comparison import noted
from regressgate.report.notes import text_of
from regressgate.store.baselines import baseline_path
from regressgate.store.reports import SIDES, keep_trace


def with_causes(
    context: RunContext, plan: Plan, judgement: Judgement, comparison: Comparison, folder: Path
) -> Comparison:
    """The comparison with its causes, and with its traces saved in the report `folder`."""
    comparison = replace(comparison, causes=tuple(map(_as_cause, judgement.clues)))
    failed = [finding.metric for finding in judgement.findings if finding.verdict == "regressed"]
    if all(isinstance(metric, DefaultMetric) for metric in failed):  # the typical call would show nothing
        return comparison
    context.say(f"{comparison.id}: finding the cause")
    try:
        with tempfile.TemporaryDirectory(prefix="regressgate-causes-") as scratch:
            return _explained(context, plan, judgement, comparison, folder, Path(scratch))
    except Exception as error:  # whatever goes wrong here, the verdict must reach the user
        return noted(comparison, notes.NoCause(error))


def _as_cause(clue: notes.Clue) -> Cause:
    return Cause(file=clue.file if isinstance(clue, notes.SlowerImport) else None, text=text_of(clue))


def _explained(
    context: RunContext, plan: Plan, judgement: Judgement, comparison: Comparison, folder: Path, scratch: Path
) -> Comparison:
    workload, sides = plan.workload, context.sides
    commit, work = _stored_base(context, plan) if isinstance(plan, Stored) else (judgement.base_commit, None)
    on_base, on_head = (plan.on_base, plan.on_head) if isinstance(plan, Paired) else (None, None)
    base: DetailedCapture | None = None
    try:
        if commit:
            # With its work too, or head would be an iteration ahead, and a cache that grows would differ.
            side = sides.base(on_base or workload, commit)
            base = capture_in_detail(context.workers, side, scratch / "base", with_work=bool(work))
        else:
            comparison = noted(comparison, notes.BaseNotCaptured())
    except RegressgateError as error:
        comparison = noted(comparison, notes.BaseNotCaptured(error))
    side = sides.head(on_head or workload)
    head = capture_in_detail(context.workers, side, scratch / "head", with_work=bool(work))
    before = Seen(base.captures, base.sources, work) if base else Seen(work=work)
    causes = tuple(map(describe, explain(judgement, before, Seen(head.captures, head.sources, head.work))))
    traces: list[str | None] = [None, None]
    try:
        for at, capture in enumerate((base, head)):
            if capture and capture.trace:
                make_folder(folder)
                traces[at] = keep_trace(capture.trace, folder, workload.id, SIDES[at])
    except (OSError, RegressgateError) as error:
        comparison = noted(comparison, notes.TracesLost(error))
    if not causes and head.captures:
        comparison = noted(comparison, notes.NoCause())
    return replace(comparison, causes=(*causes, *comparison.causes), traces=(traces[0], traces[1]))


def _stored_base(context: RunContext, plan: Stored) -> tuple[str | None, Work | None]:
    """The commit that holds just what the baseline measured, and its work if that was on this hardware."""
    project = context.project
    own = next(filter(plan.baseline.is_current, plan.records_of_this_host()), None)
    code = (own or plan.baseline.reference).code
    commit = find_exact_commit(code, project, baseline_path(project.baselines, plan.workload.id))
    return commit, own.evidence.work if own else None
