"""Libraries that a workload's first pair imported, which a fork server loads once for the later pairs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from statistics import fmean, median

from regressgate.compare.designs import PairedDesign
from regressgate.measure.processes import Side, Workers
from regressgate.measure.samples import Samples
from regressgate.model.errors import WorkloadError
from regressgate.model.sample import TOTAL_TIME
from regressgate.worker.messages import Library, Ready

_LEAST_WORTH_NS = 1.5e8
_PROCESSES_SPARED = 5  # at the least, less the fork server's own import
_MOST_TRIES = 3
_PLAIN_PAIRS_TO_GIVE_UP = 3
_LEAST_GAP = 0.1
_MOST_RATIO = math.log(2)  # by which a busy spell moves one side's time


class LearnedImports:
    """The pairs that import for themselves are plain. The others must behave as those do."""

    def __init__(self, workers: Workers, sides: Sequence[Side]) -> None:
        self._workers, self._sides = workers, sides
        self.libraries: tuple[Library, ...] = ()

    def sides(self) -> list[Side]:
        return [replace(side, learned=self.libraries) for side in self._sides]

    def learn(self, plain: Sequence[Ready], server_start_s: float) -> None:
        """From both sides of the first pair."""
        asked = [library for ready in plain for library in ready.libraries]
        # Such a one reads the project as it loads, or the sides set other variables for it.
        unfit = {each.module for each in asked if not each.is_fit}
        unfit |= {
            each.module for each in asked for other in asked if each.module == other.module and each != other
        }
        base, head = ([*takewhile(lambda each: each.module not in unfit, ready.libraries)] for ready in plain)
        libraries = tuple(library for library in head if library in base)  # one side's own may patch another
        names = {library.module for library in libraries}
        saved_ns = fmean(sum(each.ns for each in ready.imports if each.module in names) for ready in plain)
        if saved_ns > max(_LEAST_WORTH_NS, server_start_s * 1e9 / _PROCESSES_SPARED):
            self.libraries = libraries

    def settle(self, seed: int) -> None:
        """Wait for the fork server, and leave out each library that did not load as a fork needs it to."""
        for _ in range(_MOST_TRIES):
            try:
                unfit = self._workers.unfit_library(self.sides()[0], seed) if self.libraries else None
            except WorkloadError:  # one of them ended the server
                break
            if unfit is None:
                return
            self.libraries = tuple(library for library in self.libraries if library != unfit)
        self.libraries = ()

    def are_in_doubt(self, taken: Sequence[Samples]) -> bool:
        """True while another plain pair is needed. When enough have differed, the other pairs are dropped."""
        if not any(taken[0].are_learned) or not self._differ(taken):
            return False
        if taken[0].are_learned.count(False) >= _PLAIN_PAIRS_TO_GIVE_UP:
            self.give_up(taken)
        return bool(self.libraries)

    def give_up(self, taken: Sequence[Samples]) -> None:
        self.libraries = ()
        for side in taken:
            side.drop_learned()

    def _differ(self, taken: Sequence[Samples]) -> bool:
        def medians(logs: Sequence[float]) -> tuple[float, float]:
            tagged = list(zip(logs, taken[0].are_learned, strict=True))
            return median(log for log, tag in tagged if not tag), median(log for log, tag in tagged if tag)

        plain, learned = medians(PairedDesign(taken[0].samples, taken[1].samples).log_ratios(TOTAL_TIME))
        levels = (medians([math.log(max(s.median(TOTAL_TIME), 1)) for s in side.samples]) for side in taken)
        threshold = math.log1p(self._sides[1].workload.threshold)
        return (
            abs(plain - learned) > max(2 * threshold, _LEAST_GAP, abs(plain) / 4)
            or plain > threshold > learned + threshold / 2
            or any(abs(first - second) > _MOST_RATIO for first, second in levels)
            or any(side.learned_differ() for side in taken)
        )
