"""Answers a bisection's questions with paired runs of commits, following the one row that regressed."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median

from regressgate.compare.memory import PEAK
from regressgate.compare.paired import FEWEST_PAIRS, PairedTest
from regressgate.compare.patterns import matches
from regressgate.compare.timing import Members, Timing, typical
from regressgate.gate.context import RunContext
from regressgate.git.commands import GitError
from regressgate.measure.processes import Side
from regressgate.measure.sampler import Sampler
from regressgate.model.acceptance import ALLOCATED
from regressgate.model.errors import DeviceAbsentError, WorkloadError
from regressgate.model.report import Comparison, Row
from regressgate.model.sample import Evidence
from regressgate.model.workload import Rules, Workload
from regressgate.stats.estimates import PASS_ALPHA, Estimate

_PAIRS_TO_CONFIRM = 6
_CONFIRMING_ALPHA = 0.002  # at each look
_DISTANCE, _CAREFUL_DISTANCE = 2.5, 3.5  # from the halfway mark, in standard errors

_KEPT_CHECKOUTS = 5  # enough that the two bounds are seldom built again for the confirmation
_FEWEST_PAIRS, _MOST_PAIRS, _MOST_CAREFUL_PAIRS = 3, 12, 40


@dataclass(frozen=True)
class Slowdown:
    """A row that regressed from good to bad."""

    row: Row
    members: Members
    size: float  # log(bad / good)
    noise: float  # the standard deviation of one pair; zero for a figure that is counted

    def between(self, base: Evidence, head: Evidence) -> Estimate | None:
        """None with too few pairs, or where a side lacks the figure."""
        return _estimate(self.row, self.members, base, head)

    def row_between(self, base: Evidence, head: Evidence) -> Row:
        """The row for two other commits, between which it has an estimate."""
        row = Row(name=self.row.name, domain=self.row.domain, metric=self.row.metric, unit=self.row.unit)
        if row.metric != "time":
            old, new = (_figure(row, self.members, side) or 0 for side in (base, head))
            return replace(row, base=old, head=new, change=new / old - 1 if old else None)
        row = replace(row, base=typical(base.samples, self.members), head=typical(head.samples, self.members))
        timing = Timing("regressed", 0, self.between(base, head), _CONFIRMING_ALPHA)
        return replace(timing.fill(row), verdict=None, threshold=None)

    def is_placed(self, estimate: Estimate, pairs: int, *, careful: bool) -> bool:
        """Whether a change is clearly nearer to nothing or to the whole size."""
        error = max(estimate.error, self.noise / math.sqrt(pairs))
        if self.row.metric == "time" and careful and pairs < _PAIRS_TO_CONFIRM:
            return False
        return abs(estimate.mean - self.size / 2) >= error * (_CAREFUL_DISTANCE if careful else _DISTANCE)

    def is_shown(self, estimate: Estimate, pairs: int, share: float) -> bool | None:
        """Whether a change is surely above zero and has `share` of the size. None while in doubt."""
        if self.row.metric == "time" and pairs < _PAIRS_TO_CONFIRM:
            return None
        wanted = share * self.size
        if estimate.mean >= wanted and estimate.mean > estimate.margin(_CONFIRMING_ALPHA):
            return True
        return False if estimate.mean + estimate.margin(PASS_ALPHA) < wanted else None


def slowdowns(comparison: Comparison, rules: Rules, base: Evidence, head: Evidence) -> list[Slowdown]:
    """The clearest first. An op that was judged in a sum is followed by itself only if that is clearer."""
    found = []
    for row in comparison.rows:
        members = None if row is comparison.total else _members(row, comparison, rules)
        estimate = _estimate(row, members, base, head) if row.verdict == "regressed" else None
        if estimate and estimate.mean > 0:
            found.append(Slowdown(row, members, estimate.mean, estimate.error * len(head.samples) ** 0.5))
    # Memory that only follows from an op's growth should not stand in for that op.
    return sorted(found, key=lambda each: (each.row.metric == "memory", each.noise / each.size))


def _members(row: Row, comparison: Comparison, rules: Rules) -> Members:
    if row.domain:
        return [(row.domain, row.name)]
    group = rules.groups.get(row.name)
    patterns: Sequence[str] = group.time or group.count if group else ()
    return [
        (op.domain, op.name)
        for op in comparison.ops
        if op.domain and (op.judged_in == row.name or matches(op.name, patterns))
    ]


def _estimate(row: Row, members: Members, base: Evidence, head: Evidence) -> Estimate | None:
    if row.metric == "time":
        is_enough = len(head.samples) >= FEWEST_PAIRS
        return PairedTest(base.samples, head.samples).estimate(members) if is_enough else None
    old, new = (_figure(row, members, side) for side in (base, head))
    if old is None or new is None:
        return None
    # Growth from nothing has no ratio, so there it is counted from what bad has.
    start = 0 if row.base else row.head or 1
    return Estimate(math.log(max(new + start, 1e-9) / max(old + start, 1e-9)), 0, 1e3)


def _figure(row: Row, members: Members, side: Evidence) -> float | None:
    if row.metric == "memory" and row.name == PEAK:
        peaks = [sample.peak_bytes for sample in side.samples if sample.peak_bytes]
        return median(peaks) if peaks else None
    if row.metric not in ("calls", "elements", "flops", "memory"):
        return next((value for name, _, value in side.figures if name == row.name), None)
    if side.work is None:
        return None
    if row.name == ALLOCATED:
        return sum(op.allocated_bytes or 0 for op in side.work.ops)
    field = "allocated_bytes" if row.metric == "memory" else row.metric
    values = [getattr(op, field) for op in side.work.ops if op.id in (members or ())]
    return None if None in values else float(sum(values))


class Checkouts(contextlib.ExitStack):
    """The few commits that were used last. Use it in a `with`."""

    def __init__(self, context: RunContext, workload: Workload) -> None:
        super().__init__()
        self._context, self._workload = context, workload
        self._live: dict[str, tuple[Side, contextlib.ExitStack]] = {}

    def sampler(self, before: str, after: str) -> Sampler:
        return Sampler(self._context.workers, [self._side(before), self._side(after)])

    def _side(self, commit: str) -> Side:
        if commit not in self._live:
            stack = self.enter_context(contextlib.ExitStack())
            try:
                side = stack.enter_context(self._context.sides.passing(self._workload, commit))
            except GitError as error:  # such as a submodule's commit that was never fetched
                raise WorkloadError(str(error)).on(commit[:10]) from None
            self._live[commit] = side, stack
        self._live[commit] = self._live.pop(commit)
        if len(self._live) > _KEPT_CHECKOUTS:
            self._live.pop(next(iter(self._live)))[1].close()
        return self._live[commit][0]


class PairedTrials:
    """The `Trials` of `compare.bisection`. Every worker forks from the one parent that `context` keeps."""

    def __init__(self, context: RunContext, checkouts: Checkouts, slowdown: Slowdown, commits: int) -> None:
        self._context, self._checkouts, self._slowdown = context, checkouts, slowdown
        self._expected = math.log2(commits) + 2
        self._asked = 1
        self.skipped: dict[str, str] = {}
        self.confirmed: dict[tuple[str, str], tuple[Evidence, Evidence]] = {}

    def is_slow(self, start: str, commit: str, *, careful: bool) -> bool | None:
        """When the pairs run out, the nearer answer is given: the confirmation will catch a wrong one."""
        with self._skipping(start, commit):
            sampler = self._checkouts.sampler(start, commit)
            most = _MOST_CAREFUL_PAIRS if careful else _MOST_PAIRS
            for estimate in self._estimates(sampler, most, f"trying {commit[:10]}"):
                if self._slowdown.is_placed(estimate, sampler.count, careful=careful):
                    break
            return estimate.mean > self._slowdown.size / 2
        return None

    def confirms(self, before: str, after: str, share: float) -> bool | None:
        with self._skipping(before, after):
            sampler = self._checkouts.sampler(before, after)
            doing = f"confirming {after[:10]} against {before[:10]}"
            for estimate in self._estimates(sampler, _MOST_CAREFUL_PAIRS, doing):
                shown = self._slowdown.is_shown(estimate, sampler.count, share)
                if shown:
                    self.confirmed[before, after] = evidence_of(sampler)
                if shown is not None:
                    return shown
            return False
        return None

    def _estimates(self, sampler: Sampler, most: int, doing: str) -> Iterator[Estimate]:
        workload = sampler.sides[1].workload
        done, self._asked = min(self._asked / self._expected, 0.95), self._asked + 1
        while sampler.count < 2 * _FEWEST_PAIRS or (
            sampler.count < most and sampler.seconds < workload.budget
        ):
            self._context.progress(f"{workload.id}: {doing}, pair {sampler.count + 1}", done)
            sampler.sample()
            if estimate := self._slowdown.between(*evidence_of(sampler)):
                yield estimate
            elif sampler.count >= _FEWEST_PAIRS:
                raise WorkloadError(f"It gives no steady figure for {self._slowdown.row.name}.")

    @contextlib.contextmanager
    def _skipping(self, before: str, after: str) -> Iterator[None]:
        try:
            yield
        except DeviceAbsentError:
            raise
        except WorkloadError as error:
            commit = before if error.side == before[:10] else after
            self.skipped[commit] = str(error.on(None))


def evidence_of(sampler: Sampler) -> tuple[Evidence, Evidence]:
    base, head = sampler.tallies
    return base.evidence(), head.evidence()
