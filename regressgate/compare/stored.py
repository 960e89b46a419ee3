"""Times of two sides that ran on different days. One fork server, with all its processes, is one run.

The machine's speed may have moved in between, so each row is seen in up to three views: as measured, divided
by the probes, and divided by the workload's other ops. An alarm needs all of them to agree.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median

from regressgate.compare.timing import BLIND_ABOVE, SLACK, Members, TimeTest, Timing, is_clear, rounds
from regressgate.model.sample import Sample
from regressgate.stats.estimates import PASS_ALPHA, Estimate, between_runs

MOST_HEAD_RUNS = 5  # each is one look
RUNS_TO_REGRESS = 2
_MACHINE_DRIFT = 0.02  # standard deviation of a log time from day to day
_PEER_DRIFT = 0.015  # the same for an op against its peers
# What scatters a row's runs also lasts for minutes and moves them all, by 0.3 to 0.7 of that scatter.
_MOOD = 0.5
_HINT_TAIL = 0.01


@dataclass(frozen=True)
class _View:
    estimate: Estimate
    wary: Estimate  # allows for the machine's mood, as a proof must
    resolution: float  # the smallest change that stands out from this baseline, with head sampled in full
    hint: float  # the same with no correction, so that a large build asks for a paired run as readily


class StoredTest(TimeTest):
    def test(
        self,
        members: Members,
        threshold: float,
        alpha: float,
        peers: Sequence[Members] = (),
        slack: float = SLACK,
    ) -> Timing:
        if not self._has_runs():
            return Timing("inconclusive", threshold)
        alpha /= MOST_HEAD_RUNS
        machine = self._machine_views(members, alpha)
        views = machine + ([self._peer_view(members, peers, alpha)] if peers else [])
        resolution = min(view.resolution for view in views)
        if members is None:  # a pass must rule that much out, however noisy the baseline
            resolution = min(resolution, BLIND_ABOVE)
        asked, threshold = threshold, max(threshold, resolution)
        enough = self._may_alarm()
        if enough and (proof := _proof(views, threshold, alpha, sign=1)):
            return Timing("regressed", threshold, proof, alpha)
        if enough and (proof := _proof(machine, threshold, alpha, sign=-1)):
            return Timing("improved", threshold, proof, alpha)
        limit = max(threshold, asked * slack)
        clear = [view.estimate for view in views if is_clear(view.estimate, threshold, limit)]
        hints = [view.estimate.change > max(asked, view.hint) for view in views]
        suspect = any(hints[: len(machine)]) and all(hints[len(machine) :])
        # When the op slowed with all its peers, that is the figure to show, though the total takes the blame.
        slowed = _proof(machine, threshold, PASS_ALPHA, sign=1)
        shown = slowed or min(clear or [view.estimate for view in machine], key=lambda found: abs(found.mean))
        return Timing("pass" if clear else "inconclusive", threshold, shown, suspect=suspect)

    def surely_faster(self, members: Members) -> bool:
        return self._may_alarm() and all(
            view.estimate.interval(0.005)[1] < 0 for view in self._machine_views(members, PASS_ALPHA)
        )

    def _has_runs(self) -> bool:
        return bool(self.head) and len({sample.parent for sample in self.base}) >= 2

    def _may_alarm(self) -> bool:
        return self._has_runs() and len({sample.parent for sample in self.head}) >= RUNS_TO_REGRESS

    def _machine_views(self, members: Members, alpha: float) -> list[_View]:
        views = [self._view(lambda sample: _log_time(sample, members), _MACHINE_DRIFT, alpha)]
        if all(sample.probe_ns for sample in (*self.base, *self.head)):

            def by_probe(sample: Sample) -> float:
                return _log_time(sample, members) - math.log(sample.probe_ns or 1)

            views.append(self._view(by_probe, _MACHINE_DRIFT, alpha))
        return views

    def _peer_view(self, members: Members, peers: Sequence[Members], alpha: float) -> _View:
        usual = [median(_log_time(sample, peer) for sample in self.base) for peer in peers]

        def by_peers(sample: Sample) -> float:
            moves = (_log_time(sample, peer) - level for peer, level in zip(peers, usual, strict=True))
            return _log_time(sample, members) - median(moves)

        return self._view(by_peers, _PEER_DRIFT, alpha)

    def _view(self, value: Callable[[Sample], float], drift: float, alpha: float) -> _View:
        base, head = _run_values(self.base, value), _run_values(self.head, value)
        # From the baseline alone, so that a noisy head cannot raise its own threshold.
        best = between_runs(base, [fmean(base)], drift, MOST_HEAD_RUNS)
        best = replace(best, df=best.df + MOST_HEAD_RUNS - 1)
        wary = between_runs(base, head, drift, mood=_MOOD)
        resolution, hint = (math.expm1(best.margin(each)) for each in (alpha, _HINT_TAIL))
        return _View(between_runs(base, head, drift), wary, resolution, hint)


def _proof(views: Sequence[_View], threshold: float, alpha: float, sign: int) -> Estimate | None:
    """The mildest view that excludes zero, if all are past the threshold and all exclude zero at 95%."""
    plain = [view.estimate for view in views]
    agree = all(sign * e.change > threshold and sign * e.mean > e.margin(PASS_ALPHA) for e in plain)
    proven = [view.wary for view in views if sign * view.wary.mean > view.wary.margin(alpha)]
    return min(proven, key=lambda found: abs(found.mean)) if agree and proven else None


def _log_time(sample: Sample, members: Members) -> float:
    return math.log(max(median(rounds(sample, members)), 1))


def _run_values(samples: Sequence[Sample], value: Callable[[Sample], float]) -> list[float]:
    runs = defaultdict(list)
    for sample in samples:
        runs[sample.parent].append(value(sample))
    return [median(values) for values in runs.values()]
