"""A slowdown that a change makes on purpose, and how large it may be."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from regressgate.model.metric import ALLOCATED
from regressgate.model.report import Comparison, Row

ACCEPTANCE_SUFFIX = ".accepted.json"
TOTAL = "Total"  # the name of the total's row, and of its limit
MEMORY = " (memory)"  # follows an op's name in the limit on its bytes
_FROM_NEXT_TO_NOTHING = 1000  # a change that tells only that base had a few bytes


@dataclass(frozen=True)
class Limits:
    """The largest accepted slowdowns, as fractions of base."""

    up_to: float | None = None  # for every row that `rows` does not name; None accepts none of them
    rows: Mapping[str, float] = field(default_factory=dict)

    def of(self, *names: str) -> float | None:
        """The limit under the first of these names that has one."""
        return next((self.rows[name] for name in names if name in self.rows), self.up_to)


def named_rows(comparison: Comparison) -> list[tuple[str, Row]]:
    return [(TOTAL if row is comparison.total else row.name, row) for row in comparison.rows]


def limited_rows(comparison: Comparison, ops: tuple[Row, ...]) -> list[tuple[str, str, Row]]:
    """These rows of ops and all other rows, each with the name of its own limit and its plain name.

    An op's memory has its own limit, so that bytes and time never stand for each other. Rows that share a
    name are told apart as `name [cpu]` or `name [group]`, and the plain name stands for them all.
    """
    kinds: list[tuple[str, Row]] = [(row.domain or "op", row) for row in ops]
    kinds += [("total", row) for row in filter(None, [comparison.total])]
    kinds += [("group", row) for row in comparison.groups] + [("figure", row) for row in comparison.figures]
    uses = Counter(name for _, name in {(kind, row.name) for kind, row in kinds})
    found = []
    for kind, row in kinds:
        own = plain = TOTAL if kind == "total" else row.name
        if kind != "total" and (uses[plain] > 1 or plain == TOTAL):
            own = f"{plain} [{kind}]"
        suffix = MEMORY if row.category == "memory" and kind != "figure" else ""
        found.append((own + suffix, plain + suffix, row))
    return found


def slowdown(row: Row, comparison: Comparison) -> float:
    """How much worse a row got. One that grew from nothing takes the total's, or 100% for each call."""
    sized = _sized(row, comparison)
    if sized.change is None:
        return max(row.head_count or 0, 1.0)
    return _worse(sized, sized.change)


def _worse(row: Row, change: float) -> float:
    return change if row.better == "lower" else -change


def _sized(row: Row, comparison: Comparison) -> Row:
    if row.category == "memory" and (row.change is None or row.change > _FROM_NEXT_TO_NOTHING):
        return next((figure for figure in comparison.figures if figure.name == ALLOCATED.name), row)
    if row.change is not None:
        return row
    return comparison.total or row


def _with_margin(row: Row, comparison: Comparison) -> float:
    """A limit, in whole percent, that the same slowdown stays under when it is measured again."""
    size, sized = max(slowdown(row, comparison), 0.0), _sized(row, comparison)
    worst = max((_worse(sized, end) for end in sized.interval or ()), default=size)
    margin = max(0.05, size / 5, min(worst - size, size))
    return math.ceil(min(size + margin, 1e12) * 100 - 1e-9) / 100


def measured_limits(comparison: Comparison) -> Limits:
    """Limits for the total, and for each row that regressed or might well do so in the next run.

    An op's time and its work both count, since either may be the one in `ops` then.
    """
    rows: dict[str, float] = {}
    others = tuple(row for row in comparison.other_metrics if row.category != "memory")
    for name, _, row in limited_rows(comparison, comparison.ops + others):
        near = row.verdict == "pass" and _worse(row, row.change or 0) > (row.threshold or math.inf)
        timed_total = row is comparison.total and row.change is not None
        if near or timed_total or row.verdict in ("regressed", "inconclusive"):
            rows[name] = max(_with_margin(row, comparison), rows.get(name, 0.0))
    return Limits(rows=rows)
