"""Answers a bisection's questions with paired runs of commits, each checked out in a temporary folder."""

import contextlib
import math
from collections.abc import Iterator

from regressgate.bisect.symptom import Symptom
from regressgate.gate.context import Bench
from regressgate.git.commands import GitError
from regressgate.measure.processes import Side
from regressgate.measure.sampler import Sampler
from regressgate.model.errors import DeviceAbsentError, WorkloadError
from regressgate.model.sample import Evidence
from regressgate.model.workload import Workload
from regressgate.stats.estimates import Estimate

_KEPT_CHECKOUTS = 5  # enough that the two bounds are seldom built again for the confirmation
_FEWEST_PAIRS, _MOST_PAIRS, _MOST_CAREFUL_PAIRS = 3, 12, 40


class Checkouts(contextlib.ExitStack):
    """The few commits that were used last. Use it in a `with`."""

    def __init__(self, bench: Bench, workload: Workload) -> None:
        super().__init__()
        self._bench, self._workload = bench, workload
        self._live: dict[str, tuple[Side, contextlib.ExitStack]] = {}

    def sampler(self, before: str, after: str) -> Sampler:
        return Sampler(self._bench.workers, [self._side(before), self._side(after)])

    def _side(self, commit: str) -> Side:
        if commit not in self._live:
            stack = self.enter_context(contextlib.ExitStack())
            try:
                side = stack.enter_context(self._bench.sides.passing(self._workload, commit))
            except GitError as error:  # such as a submodule's commit that was never fetched
                raise WorkloadError(str(error)).on(commit[:10]) from None
            self._live[commit] = side, stack
        self._live[commit] = self._live.pop(commit)
        if len(self._live) > _KEPT_CHECKOUTS:
            self._live.pop(next(iter(self._live)))[1].close()
        return self._live[commit][0]


class PairedTrials:
    """The `Trials` of `compare.bisection`. Every worker forks from the one parent that `bench` keeps."""

    def __init__(self, bench: Bench, checkouts: Checkouts, symptom: Symptom, commits: int) -> None:
        self._bench, self._checkouts, self._symptom = bench, checkouts, symptom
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
                if self._symptom.is_placed(estimate, sampler.count, careful=careful):
                    break
            return estimate.center > self._symptom.size / 2
        return None

    def confirms(self, before: str, after: str, share: float) -> bool | None:
        with self._skipping(before, after):
            sampler = self._checkouts.sampler(before, after)
            doing = f"confirming {after[:10]} against {before[:10]}"
            for estimate in self._estimates(sampler, _MOST_CAREFUL_PAIRS, doing):
                shown = self._symptom.is_shown(estimate, sampler.count, share)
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
            self._bench.progress(f"{workload.id}: {doing}, pair {sampler.count + 1}", done)
            sampler.sample()
            if estimate := self._symptom.between(*evidence_of(sampler)):
                yield estimate
            elif sampler.count >= _FEWEST_PAIRS:
                raise WorkloadError(f"It gives no steady figure for {self._symptom.row.name}.")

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
