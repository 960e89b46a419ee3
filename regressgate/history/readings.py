"""What history keeps of a workload's comparison."""

import math
from dataclasses import replace

from regressgate.compare.plan import CHANGED_OPS
from regressgate.history.model import Measured, Reading, RowKind
from regressgate.model.report import Comparison, Row

_WORK = ("calls", "elements", "flops")
_LEAST = -0.9999  # a change nearer to -100% has no ratio worth keeping


def measured(comparison: Comparison, *, paired: bool) -> Measured | None:
    """None when it holds no time. Against stored times only head's own are kept."""
    total = comparison.total
    if total is None or not total.head:
        return None
    paired = paired and comparison.base_commit is not None
    rows: list[tuple[RowKind, Row]] = [("total", total)]
    rows += [("op", row) for row in comparison.ops if row.verdict != "ignored"]
    rows += [("group", row) for row in comparison.groups if row.name != CHANGED_OPS]  # other ops each time
    readings = (_reading(kind, row, paired) for kind, row in rows)
    return Measured(
        id=comparison.id,
        base_commit=comparison.base_commit if paired else None,
        samples=comparison.samples,
        readings=tuple(filter(None, readings)),
    )


def _reading(kind: RowKind, row: Row, paired: bool) -> Reading | None:
    reading = Reading(kind=kind, name=row.name, domain=row.domain)
    if row.metric in _WORK and paired and row.change is not None:
        return replace(reading, change=_short(row.change), metric=row.metric)
    if row.metric != "time" or not row.head:
        return None
    reading = replace(reading, unit=row.unit, time=_short(row.head))
    if not (paired and row.change is not None and row.change > _LEAST and row.interval and row.confidence):
        return reading
    margin = math.log1p(max(row.interval[1], row.change)) - math.log1p(row.change)
    reading = replace(reading, change=_short(row.change), margin=_short(margin), confidence=row.confidence)
    return replace(reading, verdict=row.verdict) if row.verdict in ("regressed", "improved") else reading


def _short(number: float) -> float:
    return float(f"{number:.6g}")
