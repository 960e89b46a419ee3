"""Times of two sides that ran side by side. One pair of processes is one sample."""

import math
from collections.abc import Sequence
from statistics import median

from regressgate.compare.timing import SLACK, Members, TimeTest, Timing, decide, rounds
from regressgate.model.sample import Sample
from regressgate.stats.estimates import Estimate, share_of_look, trimmed_mean

FEWEST_PAIRS = 3  # for any verdict
# Memory layout puts a process into one of a few speeds, so a few pairs can agree closely by luck.
PAIRS_TO_PASS = 4
PAIRS_TO_REGRESS = 8


class PairedTest(TimeTest):
    def __init__(self, base: Sequence[Sample], head: Sequence[Sample], *, last_look: bool = False) -> None:
        """On the `last_look` the budget is spent, and fewer pairs than usual may decide."""
        super().__init__(base, head)
        self.last_look = last_look

    def test(
        self,
        members: Members,
        threshold: float,
        alpha: float,
        peers: Sequence[Members] = (),
        slack: float = SLACK,
    ) -> Timing:
        pairs = len(self.head)
        if pairs < (FEWEST_PAIRS if self.last_look else PAIRS_TO_PASS):
            return Timing("inconclusive", threshold)
        may_alarm = self.last_look or pairs >= PAIRS_TO_REGRESS
        return decide(
            self.estimate(members), threshold, alpha_at(pairs, alpha), may_alarm=may_alarm, slack=slack
        )

    def surely_faster(self, members: Members) -> bool:
        enough = len(self.head) >= (FEWEST_PAIRS if self.last_look else PAIRS_TO_REGRESS)
        return enough and self.estimate(members).interval(0.005)[1] < 0

    def estimate(self, members: Members) -> Estimate:
        return trimmed_mean(self.log_ratios(members))

    def log_ratios(self, members: Members) -> list[float]:
        pairs = zip(self.base, self.head, strict=True)
        return [_log_ratio(rounds(base, members), rounds(head, members)) for base, head in pairs]


def alpha_at(pairs: int, alpha: float) -> float:
    """Each look that may raise an alarm spends a part of the alpha. A run cut short has a single look."""
    return alpha * (0.8 * share_of_look(pairs, PAIRS_TO_REGRESS) if pairs >= PAIRS_TO_REGRESS else 0.2)


def _log_ratio(base: Sequence[float], head: Sequence[float]) -> float:
    """One pair's median. An op may run in some rounds only; one tick stands in for a time of zero."""
    ratios = [math.log(max(new, 1) / max(old, 1)) for old, new in zip(base, head, strict=True) if old or new]
    return median(ratios) if ratios else 0.0


def smallest_provable(pairs: int, noise: float, alpha: float) -> float:
    """The change whose interval would just exclude zero, if one pair's standard deviation is `noise`."""
    estimate = Estimate(0, noise / math.sqrt(pairs), pairs - 2 * (pairs // 6) - 1)
    return estimate.interval(alpha_at(pairs, alpha))[1]


def pairs_to_prove(change: float, noise: float, alpha: float) -> int:
    pairs = PAIRS_TO_REGRESS
    while smallest_provable(pairs, noise, alpha) > change and pairs < 1e6:
        pairs += 1 + pairs // 20
    return pairs
