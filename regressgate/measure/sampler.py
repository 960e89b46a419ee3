"""The scheduler: takes samples of one workload, on one side or on two side by side."""

import contextlib
import math
import random
import time
from collections.abc import Callable, Sequence

import psutil

from regressgate.measure.machine import choose_cores, pin
from regressgate.measure.processes import Side, Workers
from regressgate.measure.session import Pace, Session, blaming
from regressgate.measure.tally import Samples

_EXAMINED_PROCESSES = 2  # a side; their work and output must agree to count as exact
_SHORTEST_STEP_NS = 2e6  # shorter workloads are looped
_LONGEST_LOOPED_STEP_NS = 1e8
_MOST_PROFILED_LOOPS = 64
_ROUNDS_SPAN_NS = 8e7  # the unprofiled time that one process's rounds aim to add up to
_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 11
_FEWEST_PROFILES, _PROFILING_S = 4, 0.25  # reading thousands of events takes longer than running them
_LONG_ITERATION_NS = 3e8  # above this, new processes are a better use of time than more rounds


class Sampler:
    def __init__(self, workers: Workers, sides: Sequence[Side], loops: int | None = None) -> None:
        """`loops` is a baseline's, so that head is stepped as it was."""
        self.sides = sides
        self.tallies = [Samples(side.workload) for side in sides]
        self.seconds = 0.0
        self.pace: Pace | None = None
        self.take_turns = any(side.workload.take_turns for side in sides)
        self._workers = workers
        self._loops = loops

    @property
    def count(self) -> int:
        return len(self.tallies[0].samples)

    def sample(self, parent: int = 0, *, examine: bool = False) -> None:
        """One more process on each side. `parent` numbers the fork servers in use."""
        started = time.monotonic()
        examine = examine or self.count < _EXAMINED_PROCESSES
        if self.count and not self._workers.share_a_fork_server(self.sides):
            self._workers.renew_fork_servers()  # or each parent's own bias would be in every pair
        waiting = random.sample(range(len(self.sides)), len(self.sides))
        cores: list[int] = []
        try:
            while waiting:
                with contextlib.ExitStack() as stack:
                    live: dict[int, Session] = {}
                    while waiting and not (live and self._must_take_turns(live)):
                        live[waiting[-1]] = self._begin(waiting[-1], stack, examine)
                        waiting.pop()
                    cores = cores or self._cores(live)
                    self._measure(live, cores, parent)
        finally:
            self.seconds += time.monotonic() - started

    def _blaming(self, index: int) -> contextlib.AbstractContextManager[None]:
        return blaming(self.sides[index].label if len(self.sides) > 1 else None)

    def _begin(self, index: int, stack: contextlib.ExitStack, examine: bool) -> Session:
        side = self.sides[index]
        with self._blaming(index):
            worker = stack.enter_context(self._workers.start(side))
            with_output = examine and bool(side.workload.output)
            session = Session(worker, side.workload.warmup, with_work=examine, with_output=with_output)
            if not self.tallies[index].samples:
                self.tallies[index].origins = session.origins()
        if len(self.sides) > 1 and session.ready.parallel:
            session.pause.stop()
        return session

    def _must_take_turns(self, live: dict[int, Session]) -> bool:
        needed_bytes = max(session.ready.peak_bytes or 0 for session in live.values())
        self.take_turns |= needed_bytes * 1.2 > psutil.virtual_memory().available
        return self.take_turns

    def _cores(self, live: dict[int, Session]) -> list[int]:
        """A workload that starts threads or processes of its own keeps every core, as it would in use."""
        threads = max(side.workload.threads for side in self.sides)
        has_own = threads == 1 and any(session.ready.parallel for session in live.values())
        return choose_cores(None if has_own else threads)

    def _measure(self, live: dict[int, Session], cores: list[int], parent: int) -> None:
        pace = self.pace = self.pace or self._choose_pace(list(live.values()))
        for session in live.values():
            pin(session.ready.pid, cores)
        # The sides alternate strictly: each finds the caches as the other left them, at the same speed.
        order = random.sample(list(live), len(live))
        for _ in range(pace.rounds):
            self._round(live, order, Session.step, pace)
        profiled = [index for index in order if self.sides[index].workload.profiler != "none"]
        deadline = time.monotonic() + _PROFILING_S * len(live)
        for done in range(pace.rounds):
            if done < _FEWEST_PROFILES or len(live) < len(self.sides) or time.monotonic() < deadline:
                self._round(live, profiled, Session.profile, pace)
        for index, session in live.items():
            with self._blaming(index):
                self.tallies[index].add(session, session.finish(pace, parent), pace)

    def _round(
        self, live: dict[int, Session], order: list[int], turn: Callable[[Session, Pace], None], pace: Pace
    ) -> None:
        for index in order:
            with self._blaming(index):
                turn(live[index], pace)
                # This CPU's speed says nothing of a GPU's, or of a device that wrote its own trace.
                is_elsewhere = live[index].ready.accelerator or self.sides[index].workload.trace
                if len(self.sides) == 1 and not is_elsewhere:
                    live[index].probe()

    def _choose_pace(self, sessions: list[Session]) -> Pace:
        iteration_ns = max(1.0, *(session.iteration_ns for session in sessions))
        loops = self._loops or math.ceil(_SHORTEST_STEP_NS / iteration_ns)
        loops = max(min(loops, int(_LONGEST_LOOPED_STEP_NS / iteration_ns)), 1)
        # A reset between two profiled iterations would be profiled with them.
        resets = any(session.ready.resets for session in sessions)
        rounds = min(max(round(_ROUNDS_SPAN_NS / (iteration_ns * loops)), _FEWEST_ROUNDS), _MOST_ROUNDS)
        if iteration_ns > _LONG_ITERATION_NS:
            rounds = 3 if iteration_ns < 4 * _LONG_ITERATION_NS else 1
        return Pace(loops, 1 if resets else min(loops, _MOST_PROFILED_LOOPS), rounds)
