"""Times from separate captures, such as saved traces: independent samples, looked at once."""

import math
from collections.abc import Sequence
from statistics import median

from regressgate.compare.timing import SLACK, Members, TimeTest, Timing, decide, rounds, typical
from regressgate.stats.estimates import Estimate, welch


class IndependentTest(TimeTest):
    def test(
        self,
        members: Members,
        threshold: float,
        alpha: float,
        peers: Sequence[Members] = (),
        slack: float = SLACK,
    ) -> Timing:
        estimate = self._estimate(members)
        return (
            decide(estimate, threshold, alpha, slack=slack) if estimate else Timing("inconclusive", threshold)
        )

    def surely_faster(self, members: Members) -> bool:
        estimate = self._estimate(members)
        return estimate is not None and estimate.interval(0.005)[1] < 0

    def _estimate(self, members: Members) -> Estimate | None:
        base, head = (
            [math.log(max(median(rounds(sample, members)), 1)) for sample in side]
            for side in (self.base, self.head)
        )
        return welch(base, head) if min(len(base), len(head)) >= 2 else None


class ThresholdTest(TimeTest):
    """With noise unknown, a row is only held against its threshold."""

    def test(
        self,
        members: Members,
        threshold: float,
        alpha: float,
        peers: Sequence[Members] = (),
        slack: float = SLACK,
    ) -> Timing:
        change = self._change(members)
        return Timing(
            "regressed" if change > threshold else "improved" if change < -threshold else "pass", threshold
        )

    def surely_faster(self, members: Members) -> bool:
        """One capture may be lower by chance, so it never excuses work that grew."""
        return False

    def _change(self, members: Members) -> float:
        base, head = (typical(side, members) or 0.0 for side in (self.base, self.head))
        return (head - base) / base if base else 0.0
