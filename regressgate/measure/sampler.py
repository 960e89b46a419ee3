"""The scheduler: takes samples of one workload, on one side or on two side by side, and gathers them."""

import contextlib
import math
import random
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

import psutil

from regressgate.measure.efforts import CompileCaches, HashSeeds, LongRuns
from regressgate.measure.machine import choose_cores, pin
from regressgate.measure.passes import PASSES, IncompleteCaptureError, MachineSpeed, Pace, Pass, SteadyTime
from regressgate.measure.processes import DiedError, Side, TimedOutError, Workers
from regressgate.measure.samples import Samples
from regressgate.measure.session import Session, blaming
from regressgate.model import notes
from regressgate.model.errors import WorkloadError
from regressgate.model.metric import Effort
from regressgate.model.sample import Evidence, Record, Sample
from regressgate.stats.stopping import SEEDS_FOR_A_CHANGE
from regressgate.worker.messages import Request
from regressgate.worker.server import Server

_EXAMINED_PROCESSES = 2  # a side; their work and output must agree to count as exact
_SHORTEST_STEP_NS = 2e6  # shorter workloads are looped
_LONGEST_LOOPED_STEP_NS = 1e8
_MOST_PROFILED_LOOPS = 64
_ROUNDS_SPAN_NS = 8e7  # the unprofiled time that one process's rounds aim to add up to
_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 11
_LONG_ITERATION_NS = 3e8  # above this, new processes are a better use of time than more rounds


class Sampler:
    def __init__(self, workers: Workers, sides: Sequence[Side], stored: Record | None = None) -> None:
        """`stored` is a baseline's, so that head is stepped as it was."""
        is_paired = any(side.head_checkout for side in sides)
        self.sides = [
            replace(side, is_paired=is_paired, is_twin=side in sides[:at]) for at, side in enumerate(sides)
        ]
        self.taken = [Samples(side.workload) for side in sides]
        self.seconds = 0.0
        self.pace: Pace | None = None
        self.take_turns = any(side.workload.take_turns for side in sides)
        self.wanted: frozenset[Effort] = frozenset()  # of the next samples
        self.long_runs = LongRuns(sides[-1].workload, stored.run_length if stored else None)
        self._workers = workers
        self._loops = stored.loops if stored else None
        self._caches, self._seeds = CompileCaches(workers, self.sides), HashSeeds(workers, self.sides)
        self._compiling_s = 0.0
        self._sessions: dict[int, Session] = {}  # of the sample under way

    @property
    def count(self) -> int:
        return len(self.taken[0].samples)

    @property
    def spent_s(self) -> float:
        """What counts against the budget. Compiling once does not, or it would leave no time for samples."""
        return self.seconds - self._compiling_s

    def evidence(self) -> list[Evidence]:
        return [side.evidence() for side in self.taken]

    def sample(self, fork_server: int = 0, *, examine: bool = False) -> float:
        """One more process on each side, from the fork servers of this number. Returns `spent_s`."""
        started = time.monotonic()
        is_new_seed = self._seeds.advance(self.wanted, self.spent_s / max(self.count, 1))
        examine |= self.count < _EXAMINED_PROCESSES
        examine |= is_new_seed and self._seeds.number < SEEDS_FOR_A_CHANGE  # a seed can steer the work
        try:
            self._take(fork_server, examine)
        except WorkloadError as error:
            self._do_without_long_runs(error)
            self._take(fork_server, examine)
        if self.count == 1 and not self._caches.are_empty:
            self._compiling_s = sum(sum(s.ready.start_ns.values()) for s in self._sessions.values()) / 1e9
        self.seconds += time.monotonic() - started
        return self.spent_s

    def _do_without_long_runs(self, error: WorkloadError) -> None:
        """A workload may have only so much input. Any other error is raised, as is one new in head."""
        calls = max((session.calls for session in self._sessions.values()), default=0)
        usual = self.sides[-1].workload.warmup + (self.pace.rounds * self.pace.loops if self.pace else 0)
        if (
            isinstance(error, TimedOutError | DiedError | IncompleteCaptureError)
            or calls <= usual
            or not self.long_runs.length.long_run
        ):
            raise error
        if self.sides[0].head_checkout and error.side == self.sides[-1].label:
            base = Sampler(self._workers, self.sides[:1])
            base.sample()
            if base.taken[0].longest_run > calls and not base.taken[0].cut_short:
                raise error
        self.long_runs.give_up()
        self.taken[-1].cut_short = notes.RunCutShort(calls, error)

    def _take(self, fork_server: int, examine: bool) -> None:
        if not self.count or "cold start" in self.wanted:
            self._caches.empty()
        is_cold, self._sessions = self._caches.are_empty, {}
        waiting = random.sample(range(len(self.sides)), len(self.sides))
        cores: list[int] = []
        pace: Pace | None = None
        passes: dict[int, list[Pass]] = {}
        while waiting:
            with contextlib.ExitStack() as stack:
                live: dict[int, Session] = {}
                while waiting and not (live and self._must_take_turns(live)):
                    index = waiting.pop()
                    live[index] = self._sessions[index] = self._begin(index, stack, examine)
                cores = cores or self._cores(live)
                pace = pace or replace(self._next_pace(list(live.values())), is_cold=is_cold)
                passes |= self._measure(live, cores, pace)
            steady = [each for at in sorted(passes) for each in passes[at] if isinstance(each, SteadyTime)]
            if pace.long_run:  # a side that comes later takes as many steps
                pace = replace(pace, long_run=len(steady[0].steps_ns), long_run_s=math.inf)
        assert pace
        if pace.long_run:
            self.long_runs.learn([each.steps_ns for each in steady])
            for each in steady:
                each.settling = self.long_runs.length.settling
        samples = {}
        for index, own in passes.items():
            with self._blaming(index):
                series = {key: values for each in own for key, values in each.series().items()}
            samples[index] = Sample(series, fork_server, self._seeds.label)
        for index, sample in samples.items():
            self.taken[index].add(self._sessions[index], sample, replace(pace, settling=steady[0].settling))

    def _blaming(self, index: int) -> contextlib.AbstractContextManager[None]:
        return blaming(self.sides[index].label if len(self.sides) > 1 else None)

    def _begin(self, index: int, stack: contextlib.ExitStack, examine: bool) -> Session:
        side = self.sides[index]
        with self._blaming(index):
            worker = stack.enter_context(self._workers.start(side, seed=self._seeds.number))
            self._seeds.start_s = worker.server_start_s
            if side.is_paired and not self.taken[index].samples:  # head too, or only base would be slowed
                worker.ask(Request(Server.watch_files))
            with_output = bool(side.workload.output) and (examine or self.taken[index].has_small_output)
            session = Session(worker, side.workload, examine=examine, with_output=with_output)
            if not self.taken[index].samples:
                self.taken[index].origins = session.origins()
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

    def _measure(self, live: dict[int, Session], cores: list[int], pace: Pace) -> dict[int, list[Pass]]:
        """Each side's passes, once it has ended."""
        for session in live.values():
            pin(session.ready.pid, cores)
        order = random.sample(list(live), len(live))
        passes = [{index: kind(live[index], pace) for index in order} for kind in PASSES]
        probes: dict[int, Pass] = {index: MachineSpeed(live[index], pace) for index in order}
        for sides in passes:
            self._take_rounds(sides, probes)
        for index, session in live.items():
            with self._blaming(index):
                session.finish()
        return {index: [sides[index] for sides in (*passes, probes)] for index in live}

    def _take_rounds(self, sides: Mapping[int, Pass], probes: Mapping[int, Pass]) -> None:
        """The sides alternate strictly: each finds the caches as the other left them, at the same speed."""
        deadline = time.monotonic() + sum(each.enough_s for each in sides.values())
        for done in range(max(each.rounds for each in sides.values())):
            is_over = time.monotonic() > deadline or any(each.must_stop for each in sides.values())
            if is_over and all(done >= each.fewest_rounds for each in sides.values()):
                return
            for index, each in sides.items():
                if done < each.rounds:
                    with self._blaming(index), each.session.pause.lifted():
                        each.take_round()
                        if each.is_timed and len(self.sides) == 1:
                            probes[index].take_round()

    def _next_pace(self, sessions: list[Session]) -> Pace:
        self.pace = self.pace or self._choose_pace(sessions)
        if not all(session.ready.keeps_state for session in sessions):
            self.long_runs.give_up()
        return replace(
            self.long_runs.paced(self.pace, self.wanted), takes_turns=len(sessions) < len(self.sides)
        )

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
