"""Findings from the verdict's own rows: the same work done more slowly, and whatever no capture shows."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from regressgate.causes.finding import Finding, Kind, costliest, time_ns
from regressgate.causes.match import line_of
from regressgate.compare.work import Step, by_id, exact_step
from regressgate.model.located import Calls, Place
from regressgate.model.report import Comparison, Row
from regressgate.model.work import Work

_KINDS: dict[str, Kind] = {"calls": "calls", "elements": "size", "flops": "size", "memory": "allocation"}
_PART = 0.1  # of a sum's growth; an op that adds less does not explain it
_EXPLAINED = 0.3  # of an op's growth; when changed work adds this much, the rest is put down to it too


def growth_ns(row: Row | None) -> float:
    return (row.head or 0) - (row.base or 0) if row and row.unit == "ns" else 0.0


def total_grew(comparison: Comparison) -> bool:
    total = comparison.total
    return total is not None and (total.change or 0) > (total.threshold or 0)


def sum_findings(
    comparison: Comparison,
    found: Sequence[Finding],
    works: tuple[Work, Work] | None,
    costs: Sequence[Calls],
    is_touched: Callable[[Place], bool],
) -> Iterator[Finding]:
    """For the ops to blame that `found` leaves unexplained. `costs` are head's calls, with what each adds."""
    rows = _suspects(comparison)
    if not found and _is_uniform(comparison):
        yield Finding(kind="all", ns=growth_ns(comparison.total), by_sums=True)
    for row in rows:
        known = [finding.ns for finding in found if finding.op == row.name]
        if known and (row.metric != "time" or sum(known) >= _EXPLAINED * growth_ns(row)):
            continue
        step = _step(row, works)
        if known and step:
            continue
        calls = _at_one_line([each for each in costs if each.op == row.name], is_touched)
        share = 1 - step.base / step.head if step else 0
        yield Finding(
            kind=_KINDS[step.metric] if step else "slower",
            op=row.name,
            place=costliest(calls).place if calls else Place(),
            ns=growth_ns(row) or max(time_ns(calls), 0) * share,
            size_bytes=step.head - step.base if step and step.metric == "memory" else 0,
            head=tuple(calls),
            step=step,
            by_sums=True,
        )


def _suspects(comparison: Comparison) -> list[Row]:
    """The ops that regressed, and those that make up a good part of a sum that did."""
    sums = {row.name: growth_ns(row) for row in comparison.groups if row.verdict == "regressed"}
    total = comparison.total
    whole_ns = growth_ns(total) if total and total.verdict == "regressed" else 0

    def is_part(row: Row) -> bool:
        of_ns = sums.get(row.judged_in or "") or whole_ns or max(sums.values(), default=0)
        return 0 < _PART * of_ns < growth_ns(row) and (row.change is None or row.change > _PART)

    return [
        row
        for row in comparison.ops
        if row.verdict == "regressed" or (row.verdict != "ignored" and is_part(row))
    ]


def _is_uniform(comparison: Comparison) -> bool:
    total = comparison.total
    if total is None or total.verdict != "regressed" or not total.change:
        return False
    rows = [row for row in comparison.ops if row.unit == "ns" and row.base]
    alike = [
        row.base or 0
        for row in rows
        if row.base_count == row.head_count and 0.5 < (row.change or 0) / total.change < 2
    ]
    return len(alike) >= 3 and sum(alike) > 0.9 * sum(row.base or 0 for row in rows)


def _step(row: Row, works: tuple[Work, Work] | None) -> Step | None:
    """The figure of an op's work that grew."""
    steps = [Step("calls", round(row.base_count or 0), round(row.head_count or 0))]
    if row.metric in _KINDS:
        steps.append(Step(row.metric, round(row.base or 0), round(row.head or 0)))
    if works and row.domain:
        old, new = (by_id(work.ops).get((row.domain, row.name)) for work in works)
        steps += filter(
            None, (exact_step(old, new, metric) for metric in ("elements", "flops") if old and new)
        )
    return next((step for step in steps if step.head > step.base), None)


def _at_one_line(calls: Sequence[Calls], is_touched: Callable[[Place], bool]) -> list[Calls]:
    """Those of the line that adds most. One capture's times are noisy, so a touched line has a start."""
    lines: defaultdict[object, list[Calls]] = defaultdict(list)
    for each in calls:
        lines[line_of(each.place), is_touched(each.place)].append(each)
    return max(
        lines.values(),
        key=lambda group: time_ns(group) * (4 if is_touched(group[0].place) else 1),
        default=[],
    )
