"""Samples two sides side by side until their verdict is clear, or the budget is spent."""

from dataclasses import replace

from regressgate.compare.judge import Judgement, judge
from regressgate.compare.paired import FEWEST_PAIRS, PAIRS_TO_PASS, PAIRS_TO_REGRESS, PairedTest
from regressgate.gate.context import RunContext, library_changes
from regressgate.measure.sampler import Sampler
from regressgate.model.report import FAILURES, Comparison

_MOST_PAIRS = 400
_PAIRS_FOR_A_GAIN = 16  # proving an improvement is worth a little time, not the whole budget
_OVERRUN = 3  # budgets that a very long workload may take to reach the fewest pairs


def settle(
    context: RunContext,
    sampler: Sampler,
    *,
    done: float = 0,
    fewest: int = PAIRS_TO_PASS,
    output_may_differ: bool = False,
) -> Comparison:
    """`sampler` has base and head, in that order. `done` is the job's progress so far."""
    workload = sampler.sides[1].workload
    base, head = sampler.tallies
    failed_at = 0
    while True:
        context.progress(f"{workload.id}: pair {sampler.count + 1}", done)
        sampler.sample()
        last_look = _is_spent(sampler, workload.budget)
        if sampler.count < fewest and not last_look:
            continue
        judgement = judge(
            workload.id,
            workload,
            base.evidence(),
            head.evidence(),
            PairedTest(base.samples, head.samples, last_look=last_look),
            declared=context.declared,
            output_may_differ=output_may_differ,
        )
        failed_at = (failed_at or sampler.count) if judgement.comparison.verdict in FAILURES else 0
        if last_look or not wants_more(judgement, sampler.count, failed_at):
            break
    notes = ["The sides took turns in memory, which adds noise."] if sampler.take_turns else []
    return replace(
        judgement.comparison,
        notes=(*judgement.comparison.notes, *notes),
        seconds=round(sampler.seconds, 2),
        libraries=library_changes(base.origins.libraries, head.origins.libraries),
    )


def wants_more(judgement: Judgement, pairs: int, failed_at: int) -> bool:
    """Once a row has failed, the others get as many pairs again, so that the report names them too."""
    if failed_at:
        return judgement.in_doubt and pairs < max(2 * failed_at, PAIRS_TO_REGRESS + 4)
    return judgement.in_doubt or (judgement.hopeful and pairs < _PAIRS_FOR_A_GAIN)


def _is_spent(sampler: Sampler, budget_s: float) -> bool:
    if sampler.count < FEWEST_PAIRS:  # two at the least, or work that varies would pass for exact
        return sampler.count > 1 and sampler.seconds > _OVERRUN * budget_s
    return sampler.seconds * (1 + 1 / sampler.count) > budget_s or sampler.count >= _MOST_PAIRS
