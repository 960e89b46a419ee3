"""Says why a workload regressed, from one more capture of each side. It never changes a verdict."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from regressgate.causes.capture import DetailedCapture, capture_in_detail
from regressgate.causes.rank import Seen, explain
from regressgate.causes.stages import stage_cause
from regressgate.causes.wording import describe
from regressgate.compare.findings import Finding, Judgement
from regressgate.gate.context import RunContext
from regressgate.gate.plan import Paired, Plan, Stored
from regressgate.gate.publish import make_folder
from regressgate.measure.code import find_exact_commit
from regressgate.measure.processes import Side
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
    context.say(f"{comparison.id}: finding the cause")
    comparison = replace(comparison, causes=tuple(map(_as_cause, judgement.clues)))
    failed = [finding for finding in judgement.findings if finding.verdict == "regressed"]
    stages = [finding for finding in failed if isinstance(finding.metric, DefaultMetric)]
    try:
        if len(stages) < len(failed):
            with tempfile.TemporaryDirectory(prefix="regressgate-causes-") as scratch:
                return _explained(context, plan, judgement, comparison, folder, Path(scratch))
        return replace(comparison, causes=_of_stages(context, plan, judgement, stages, comparison.causes))
    except Exception as error:  # whatever goes wrong here, the verdict must reach the user
        return noted(comparison, notes.NoCause(error))


def _of_stages(
    context: RunContext, plan: Plan, judgement: Judgement, stages: Sequence[Finding], clues: Sequence[Cause]
) -> tuple[Cause, ...]:
    """A capture of the typical call would show nothing of these."""
    commit = _stored_base(context, plan)[0] if isinstance(plan, Stored) else judgement.base_commit
    on_base, on_head = (plan.on_base, plan.on_head) if isinstance(plan, Paired) else (None, None)
    sides = [context.sides.base(on_base or plan.workload, commit)] if commit else []
    sides.append(context.sides.head(on_head or plan.workload))
    lines = (stage_cause(context.workers, sides, finding, judgement.longest_run) for finding in stages)
    return (*clues, *filter(None, lines))


def _as_cause(clue: notes.Clue) -> Cause:
    return Cause(file=clue.file if isinstance(clue, notes.SlowerImport) else None, text=text_of(clue))


def _explained(
    context: RunContext, plan: Plan, judgement: Judgement, comparison: Comparison, folder: Path, scratch: Path
) -> Comparison:
    workload, sides = plan.workload, context.sides
    commit, work = _stored_base(context, plan) if isinstance(plan, Stored) else (judgement.base_commit, None)
    on_base, on_head = (plan.on_base, plan.on_head) if isinstance(plan, Paired) else (None, None)

    def capture(side: Side, name: str) -> DetailedCapture:
        # With its work too, or head would be an iteration ahead, and a cache that grows would differ.
        with context.workers.start_again(side) as worker:
            calls = judgement.settling_calls
            return capture_in_detail(worker, side, scratch / name, with_work=bool(work), settling_calls=calls)

    base: DetailedCapture | None = None
    try:
        if commit:
            base = capture(sides.base(on_base or workload, commit), "base")
        else:
            comparison = noted(comparison, notes.BaseNotCaptured())
    except RegressgateError as error:
        comparison = noted(comparison, notes.BaseNotCaptured(error))
    head = capture(sides.head(on_head or workload), "head")
    before = Seen(base.captures, base.sources, work) if base else Seen(work=work)
    causes = tuple(map(describe, explain(judgement, before, Seen(head.captures, head.sources, head.work))))
    traces: list[str | None] = [None, None]
    try:
        for at, taken in enumerate((base, head)):
            if taken and taken.trace:
                make_folder(folder)
                traces[at] = keep_trace(taken.trace, folder, workload.id, SIDES[at])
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
