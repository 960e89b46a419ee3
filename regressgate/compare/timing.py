"""What every way of testing a row's time has in common."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from statistics import median

from regressgate.model.profile import OpId
from regressgate.model.report import Row, RowVerdict
from regressgate.model.sample import Sample
from regressgate.stats.estimates import PASS_ALPHA, Estimate

Members = Collection[OpId] | None
"""The ops whose self times a row sums. None is the total."""


BLIND_ABOVE = 0.30  # a run that cannot rule out this much on the total has not really looked
SLACK = 1.2  # a pass rules out this many times the threshold; at 1, a row near it could never be settled
_MOST_SLACK = 4.0
_SLACK_TIMES_SHARE = 0.15  # so an op with a tenth of the time has a slack of 1.5


def slack_for(share: float) -> float:
    """Small ops are the noisiest and matter least, and would take the whole budget to pin down."""
    return min(max(_SLACK_TIMES_SHARE / share, SLACK), _MOST_SLACK) if share else _MOST_SLACK


@dataclass(frozen=True)
class Timing:
    """The outcome of one row's test."""

    verdict: RowVerdict
    threshold: float
    estimate: Estimate | None = None  # None with too few samples
    alpha: float = PASS_ALPHA  # of the interval that decided
    suspect: bool = False  # stored times cannot call it slower, but a paired run might

    def fill(self, row: Row) -> Row:
        row = replace(row, verdict=self.verdict, threshold=self.threshold)
        if self.estimate is None or not row.base:
            return row
        return replace(
            row,
            head=row.base * (1 + self.estimate.change),  # so that the three figures agree
            change=self.estimate.change,
            interval=self.estimate.interval(self.alpha),
            confidence=1 - 2 * self.alpha,
        )


class TimeTest(ABC):
    """Tests rows on the samples of two sides."""

    def __init__(self, base: Sequence[Sample], head: Sequence[Sample]) -> None:
        self.base = base
        self.head = head

    @abstractmethod
    def test(
        self,
        members: Members,
        threshold: float,
        alpha: float,
        peers: Sequence[Members] = (),
        slack: float = SLACK,
    ) -> Timing:
        """`alpha` is this row's share of the false alarms. `peers` are the other rows of unchanged work."""

    @abstractmethod
    def surely_faster(self, members: Members) -> bool:
        """Whether the row fell, by however little, with 99% confidence."""


def rounds(sample: Sample, members: Members) -> Sequence[float]:
    """A row's time in each round of one process."""
    if members is None:
        return sample.totals
    series = [sample.ops[op] for op in members if op in sample.ops]
    length = len(next(iter(sample.ops.values()), sample.totals))
    return [sum(values) for values in zip(*series, strict=True)] if series else [0.0] * length


def typical(samples: Sequence[Sample], members: Members) -> float | None:
    return median(median(rounds(sample, members)) for sample in samples) if samples else None


def decide(
    estimate: Estimate, threshold: float, alpha: float, *, may_alarm: bool = True, slack: float = SLACK
) -> Timing:
    """The verdict rule for one estimate."""
    low, high = estimate.interval(alpha)
    if may_alarm and estimate.change > threshold and low > 0:
        return Timing("regressed", threshold, estimate, alpha)
    if may_alarm and estimate.change < -threshold and high < 0:
        return Timing("improved", threshold, estimate, alpha)
    clear = is_clear(estimate, threshold, threshold * slack)
    return Timing("pass" if clear else "inconclusive", threshold, estimate)


def is_clear(estimate: Estimate, threshold: float, limit: float) -> bool:
    """The estimate is within the threshold, and its interval within the limit."""
    return estimate.change <= threshold and estimate.interval(PASS_ALPHA)[1] <= limit
