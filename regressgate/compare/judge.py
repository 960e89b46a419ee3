"""One workload's verdict, from the evidence of its two sides."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import median

from regressgate.compare.diff import Diff, worst_first
from regressgate.compare.growth import grown_row, overgrown_ops
from regressgate.compare.memory import PEAK, allocation_growth, peak_row
from regressgate.compare.output import can_compare, output_difference, tolerance_of
from regressgate.compare.patterns import threshold_for
from regressgate.compare.plan import CHANGED_OPS
from regressgate.compare.times import TimedRows, time_rows
from regressgate.compare.timing import BLIND_ABOVE, TimeTest
from regressgate.model.report import Comparison, Row, Verdict
from regressgate.model.sample import Evidence
from regressgate.model.workload import Rules
from regressgate.stats.estimates import BUILD_ALPHA


@dataclass(frozen=True)
class Judgement:
    comparison: Comparison
    in_doubt: bool  # more samples could change a row that matters
    hopeful: bool  # more samples could prove a gain
    suspect: bool  # noisy figures hint at a slowdown, show one or excuse one, so stronger evidence is welcome


def judge(
    workload_id: str,
    rules: Rules,
    base: Evidence,
    head: Evidence,
    test: TimeTest | None,
    *,
    declared: int = 1,
    output_may_differ: bool = False,
) -> Judgement:
    """`test` is None when base was measured on other hardware. The build has `declared` workloads."""
    diff = Diff(base, head, rules, same_hardware=test is not None)
    timed = time_rows(diff, test, BUILD_ALPHA / declared)
    has_grown = any(change.grew for change in diff.changes.values())
    paid = has_grown and test is not None and test.surely_faster(None)
    timed = _excuse_growth(diff, timed) if paid else _charge_growth(diff, timed)
    timed, memory = _charge_memory(diff, timed, paid)

    outputs = head.unsteady or (head.output,)  # an output that has become unsteady has changed
    checks_output = bool(rules.output) and can_compare(base.output, outputs[0])
    differences = (output_difference(base.output or (), each or (), tolerance_of(rules)) for each in outputs)
    differs = checks_output and next(filter(None, differences), None)
    is_wrong = bool(differs) and test is not None and not output_may_differ
    evidence = {"time": test, "work": diff.has_work, "memory": memory, "output": checks_output}
    total = timed.total
    comparison = Comparison(
        id=workload_id,
        verdict="pass",
        compared=tuple(name for name, present in evidence.items() if present),
        notes=(
            *dict.fromkeys(head.notes),
            *_notes(diff, paid),
            *([f"The output differs: {differs}."] if differs and not is_wrong else []),
        ),
        total=total,
        ops=worst_first(timed.ops.values()),
        groups=timed.groups + timed.sums,
        figures=(*memory, *_figure_rows(base, head, rules)),
        detectable=max(total.threshold or 0, total.interval[1]) if total.interval else None,
        samples=len(head.samples),
        totals=(_process_totals(base), _process_totals(head)),
    )
    verdict, reason = _verdict(comparison, diff, f"The output differs: {differs}." if is_wrong else None)
    rows = [row for row in comparison.rows if row.metric == "time" and row.verdict and not row.judged_in]
    peak = [row for row in memory if row.name == PEAK]
    may_pay = (
        has_grown and not paid and verdict == "regressed" and test is not None and (total.change or 0) < 0
    )
    doubtful = any(row.verdict == "inconclusive" for row in rows) or verdict == "inconclusive"
    return Judgement(
        replace(comparison, verdict=verdict, reason=reason),
        in_doubt=(doubtful or may_pay) and verdict != "error",
        hopeful=any(row.verdict == "pass" and (row.change or 0) < -(row.threshold or 0) for row in rows),
        suspect=timed.suspect or paid or any(row.verdict == "regressed" for row in (*rows, *peak)),
    )


def _process_totals(side: Evidence) -> tuple[float, ...]:
    return tuple(round(median(sample.totals), 1) for sample in side.samples)


def _charge_growth(diff: Diff, timed: TimedRows) -> TimedRows:
    grown = {
        op: grown_row(timed.ops[op], step, threshold_for(op[1], diff.rules))
        for op, step in overgrown_ops(diff).items()
        if timed.ops[op].verdict != "regressed" or timed.ops[op].judged_in
    }
    return replace(timed, ops=timed.ops | grown)


def _excuse_growth(diff: Diff, timed: TimedRows) -> TimedRows:
    def excused(row: Row) -> Row:
        return replace(row, verdict="pass") if row.verdict in ("regressed", "inconclusive") else row

    if diff.is_mixed:  # then the changed ops answer for themselves, as one sum
        return timed
    return replace(
        timed,
        ops={op: excused(row) if op in diff.changes else row for op, row in timed.ops.items()},
        sums=tuple(excused(row) if row.name == CHANGED_OPS else row for row in timed.sums),
    )


def _charge_memory(diff: Diff, timed: TimedRows, paid: bool) -> tuple[TimedRows, tuple[Row, ...]]:
    threshold = diff.rules.memory_threshold
    if threshold is False or not diff.same_hardware:  # an op's own buffers vary with the CPU
        return timed, ()
    peak = peak_row(diff.base.samples, diff.head.samples, threshold)
    allocated, grown = allocation_growth(*diff.gated_work, threshold, diff.rules.min_share)
    if allocated and paid:  # allocating costs time, and the time is known to have fallen
        allocated, grown = replace(allocated, verdict="pass"), {}
    rows = {op: grown_row(timed.ops[op], step, threshold) for op, step in grown.items()}
    rows = {op: row for op, row in rows.items() if timed.ops[op].verdict != "regressed"}
    return replace(timed, ops=timed.ops | rows), tuple(filter(None, (peak, allocated)))


def _figure_rows(base: Evidence, head: Evidence, rules: Rules) -> Iterator[Row]:
    """Figures that a profiler gives of the whole. One is gated when `ops:` gives it a threshold by name."""
    before = {name: value for name, _, value in base.figures}
    for name, unit, value in head.figures:
        old = before.get(name)
        row = Row(
            name=name, metric=name, unit=unit, base=old, head=value, change=value / old - 1 if old else None
        )
        threshold = rules.ops[name].threshold if name in rules.ops else None
        if threshold is not None and row.change is not None:
            row = replace(row, verdict="regressed" if row.change > threshold else "pass", threshold=threshold)
        yield row


def _notes(diff: Diff, paid: bool) -> Iterator[str]:
    if paid and not diff.is_mixed:
        yield "Some ops do more work, and the total shows that it paid for itself."
    if not diff.same_hardware and diff.is_mixed:
        yield "Some ops do more work and others less. Only times can judge that."
    if not diff.same_hardware and not diff.has_work:
        yield "Its work cannot be compared across hardware either."
    names = [*(name for _, name in diff.ops), *(name for name, _, _ in diff.head.figures)]
    for pattern in diff.rules.ops if diff.same_hardware else ():
        if "*" not in pattern and not diff.matching([pattern]) and pattern not in names:
            yield f"No op is named '{pattern}', so its entry under `ops:` does nothing."


def _verdict(comparison: Comparison, diff: Diff, wrong_output: str | None) -> tuple[Verdict, str | None]:
    verdicts = {row.verdict for row in comparison.rows}
    had, has = (
        any(domain == "kernel" for sample in side.samples for domain, _ in sample.ops)
        for side in (diff.base, diff.head)
    )
    if had and not has:
        return "error", "Base ran GPU kernels and head's capture has none, so they cannot be compared."
    if diff.base.samples and diff.base.unit != diff.head.unit:
        return "error", f"Base is in {diff.base.unit} and head in {diff.head.unit}. Update the baseline."
    if wrong_output:
        return "wrong-output", wrong_output
    if "regressed" in verdicts:
        return "regressed", None
    if not diff.same_hardware:
        return "untimed", None
    if comparison.detectable is None or comparison.detectable > max(BLIND_ABOVE, diff.rules.threshold * 1.2):
        return "inconclusive", f"There was too much noise to rule out +{BLIND_ABOVE:.0%} on the total."
    if "inconclusive" in verdicts:
        return "inconclusive", None
    has_gain = "improved" in verdicts and comparison.total is not None and (comparison.total.change or 0) < 0
    return "improved" if has_gain else "pass", None
