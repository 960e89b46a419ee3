"""The scheduler: takes samples of one workload, on one side or on two side by side, and gathers them."""

import contextlib
import math
import random
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import replace

import psutil

from regressgate.compare.work import work_changes
from regressgate.measure.efforts import CompileCaches, HashSeeds, LongRuns
from regressgate.measure.learned import LearnedImports
from regressgate.measure.machine import choose_cores, pin, usable_cores
from regressgate.measure.passes import PASSES, IncompleteCaptureError, MachineSpeed, Pace, Pass, SteadyTime
from regressgate.measure.processes import DiedError, Side, TimedOutError, Worker, Workers
from regressgate.measure.samples import Samples
from regressgate.measure.session import Session, blaming, charge_preloaded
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
_ROUNDS_OF_A_SETTLED_TOTAL = 3
_LONG_ITERATION_NS = 1e8  # above this, new processes are a better use of time than more rounds


class NeighboursError(WorkloadError):
    """A workload beside others starts threads or processes of its own, or writes files that they may use."""


class _CrowdedError(WorkloadError):
    """Memory ran short while both sides were starting, or they may have written the same file."""


class Sampler:
    def __init__(self, workers: Workers, sides: Sequence[Side], stored: Record | None = None) -> None:
        """`stored` is a baseline's, so that head is stepped as it was."""
        is_paired = any(side.head_checkout for side in sides)
        self.sides = [
            replace(side, is_paired=is_paired, is_twin=side in sides[:at]) for at, side in enumerate(sides)
        ]
        self.taken = [Samples(side.workload, is_paired=is_paired) for side in sides]
        self.seconds = 0.0
        self.pace: Pace | None = None
        self.take_turns = any(side.workload.take_turns for side in sides)
        self.wanted: frozenset[Effort] = frozenset()  # of the next samples
        self.needs_total = True
        self.learns = False  # then the caller must ask `learned` whether it is in doubt
        self.long_runs = LongRuns(sides[-1].workload, stored.run_length if stored else None)
        self.seeds, self.learned = HashSeeds(workers, self.sides), LearnedImports(workers, self.sides)
        self._workers = workers
        self._loops = stored.loops if stored else None
        self._caches = CompileCaches(workers, self.sides)
        self._unbudgeted_s = self._pair_s = 0.0
        self._start_together = not any(side.workload.run or side.workload.device != "cpu" for side in sides)
        # Of the sample under way.
        self._sessions: dict[int, Session] = {}
        self._is_plain, self._started_together = True, False

    @property
    def count(self) -> int:
        return len(self.taken[0].samples)

    @property
    def spent_s(self) -> float:
        """Less the first compiling and the wait for hash seeds in doubt, which would leave few samples."""
        return self.seconds - self._unbudgeted_s

    def evidence(self) -> list[Evidence]:
        return [side.evidence() for side in self.taken]

    def sample(self, fork_server: int = 0, *, examine: bool = False) -> float:
        """One more process on each side, from the fork servers of this number. Returns `spent_s`."""
        started = time.monotonic()
        starts_sharing = self.count == 1 and bool(self.learned.libraries)  # which takes another fork server
        is_new_seed = self.seeds.advance(
            renews=starts_sharing or self.seeds.is_due(self.wanted, self._pair_s)
        )
        examine |= self.count < _EXAMINED_PROCESSES
        examine |= is_new_seed and self.seeds.number < SEEDS_FOR_A_CHANGE  # a seed can steer the work
        while True:
            try:
                self._take(fork_server, examine)
                break
            except WorkloadError as error:
                self._do_without_something(error)
        if self.count == 1 and not self._caches.are_empty:
            compiling_ns = [sum(session.ready.start_ns.values()) for session in self._sessions.values()]
            self._unbudgeted_s += (max if self._started_together else sum)(compiling_ns) / 1e9
        self._pair_s = time.monotonic() - started if self.count > 1 else 0  # the first does much more
        self.seconds += time.monotonic() - started
        return self.spent_s

    def _do_without_something(self, error: WorkloadError) -> None:
        """Give up a way of measuring that may have caused the error, or else raise it."""
        if isinstance(error, NeighboursError):
            raise error
        if not self._is_plain:
            self.learned.give_up(self.taken)
        elif self._started_together and not (self._sessions or isinstance(error, TimedOutError)):
            self._start_together = False  # both may write one file, or need more memory than there is
        else:
            self._do_without_long_runs(error)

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
        if "cold start" not in self.wanted:
            self.learned.settle(self.seeds.number)
        self._is_plain = "cold start" in self.wanted or not self.learned.libraries
        sides = self.sides if self._is_plain else self.learned.sides()
        examine |= self._is_plain and any(self.taken[0].are_learned)  # the others are held against it
        waiting = random.sample(range(len(sides)), len(sides))
        cores: list[int] = []
        pace: Pace | None = None
        passes: dict[int, list[Pass]] = {}
        while waiting:
            with contextlib.ExitStack() as stack:
                live = self._begin(sides, waiting, stack, examine)
                self._sessions |= live
                cores = cores or self._cores(live)
                self._look_ahead()
                pace = pace or replace(self._next_pace(list(live.values())), is_cold=is_cold)
                passes |= self._measure(live, cores, pace)
            steady = [each for at in sorted(passes) for each in passes[at] if isinstance(each, SteadyTime)]
            if pace.long_run:  # a side that comes later takes as many steps
                pace = replace(pace, long_run=len(steady[0].steps_ns), long_run_s=math.inf)
        assert pace
        if self.sides[0].is_paired:
            charge_preloaded(list(self._sessions.values()))
        if pace.long_run:
            self.long_runs.learn([each.steps_ns for each in steady])
            for each in steady:
                each.settling = self.long_runs.length.settling
        samples = {}
        for index, own in passes.items():
            with self._blaming(index):
                series = {key: values for each in own for key, values in each.series().items()}
            samples[index] = Sample(series, fork_server, self.seeds.label)
        for index, sample in samples.items():
            self.taken[index].add(self._sessions[index], sample, replace(pace, settling=steady[0].settling))

    def _blaming(self, index: int) -> contextlib.AbstractContextManager[None]:
        return blaming(self.sides[index].label if len(self.sides) > 1 else None)

    def _begin(
        self, sides: Sequence[Side], waiting: list[int], stack: contextlib.ExitStack, examine: bool
    ) -> dict[int, Session]:
        """Warm workers for as many of the `waiting` sides as may be alive at once."""

        def start(index: int) -> Worker:
            asked = time.monotonic()
            with self._blaming(index):
                worker = stack.enter_context(self._workers.start(sides[index], seed=self.seeds.number))
            if "hash seed" in self.wanted and self.seeds.is_slow(worker.server_start_s):
                self._unbudgeted_s += time.monotonic() - asked
            self.seeds.start_s = worker.server_start_s
            return worker

        has_cores = self._workers.has_spare_core and 2 * sides[-1].workload.threads <= usable_cores()
        self._started_together = (
            self._start_together and has_cores and len(waiting) > 1 and not self.take_turns
        )
        live: dict[int, Session] = {}
        if self._started_together:
            live = self._warm_up_together({index: start(index) for index in waiting}, examine)
            waiting.clear()
        while waiting and not (live and self._must_take_turns(live)):
            index = waiting.pop()
            live[index] = self._warm_up(index, start(index), examine)
        if not self.count and any(
            side.origins.writes_inside or side.origins.writes_outside for side in self.taken
        ):
            if self._workers.cores:
                raise NeighboursError
            if self._started_together and any(side.origins.writes_outside for side in self.taken):
                raise _CrowdedError
        self._start_together &= not any(session.ready.parallel for session in live.values())
        return live

    def _warm_up_together(self, workers: Mapping[int, Worker], examine: bool) -> dict[int, Session]:
        least_bytes = psutil.virtual_memory().available // 3
        pool = ThreadPoolExecutor(len(workers))
        futures = {
            index: pool.submit(self._warm_up, index, worker, examine) for index, worker in workers.items()
        }
        pool.shutdown(wait=False)  # after an error, the other ends when its worker is killed
        while True:
            done, running = wait(futures.values(), timeout=0.1, return_when=FIRST_EXCEPTION)
            for future in done:
                future.result()
            if not running:
                return {index: future.result() for index, future in futures.items()}
            if psutil.virtual_memory().available < least_bytes:
                raise _CrowdedError

    def _warm_up(self, index: int, worker: Worker, examine: bool) -> Session:
        side, taken = self.sides[index], self.taken[index]
        with self._blaming(index):
            if side.is_paired and not taken.samples:  # head too, or only base would be slowed
                worker.ask(Request(Server.watch_files))
            with_output = bool(side.workload.output) and (examine or taken.has_small_output)
            session = Session(worker, side.workload, examine=examine, with_output=with_output)
            if not taken.samples:
                taken.origins = session.origins()
        if len(self.sides) > 1 and session.ready.parallel:
            session.pause.stop()
        return session

    def _look_ahead(self) -> None:
        """While this pair is measured, the next one's fork server can import."""
        sessions = [self._sessions[at] for at in sorted(self._sessions)]
        may_learn = self.learns and not self.count and self._workers.share_a_fork_server(self.sides)
        if may_learn and len(sessions) == 2 and all(session.worker.forked for session in sessions):
            self.learned.learn([session.ready for session in sessions], self.seeds.start_s)
        if len(self.sides) == 1 or any(session.ready.parallel for session in sessions):
            return
        ahead = int(
            self.seeds.is_due(self.wanted, self._pair_s) or bool(self.learned.libraries and not self.count)
        )
        works = [session.work.ops for session in sessions if session.work]
        has_grown = len(works) == 2 and any(change.grew for change in work_changes(*works).values())
        if self.seeds.label is not None and ("hash seed" in self.wanted or (has_grown and not self.count)):
            ahead = max(ahead, SEEDS_FOR_A_CHANGE - 1 - self.seeds.number)
        for step in range(1, ahead + 1):
            self._workers.prepare(self.learned.sides()[-1], self.seeds.number + step)

    def _must_take_turns(self, live: dict[int, Session]) -> bool:
        needed_bytes = max(session.ready.peak_bytes or 0 for session in live.values())
        self.take_turns |= needed_bytes * 1.2 > psutil.virtual_memory().available
        return self.take_turns

    def _cores(self, live: dict[int, Session]) -> list[int]:
        """A workload that starts threads or processes of its own keeps every core, as it would in use."""
        threads = max(side.workload.threads for side in self.sides)
        has_own = threads == 1 and any(session.ready.parallel for session in live.values())
        if has_own and self._workers.cores:
            raise NeighboursError
        return self._workers.cores or choose_cores(None if has_own else threads)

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
            self.long_runs.paced(self.pace, self.wanted),
            is_plain=self._is_plain,
            counts_numpy=not self.count or "long run" in self.wanted,
            total_rounds=0 if self.needs_total else min(self.pace.rounds, _ROUNDS_OF_A_SETTLED_TOTAL),
            takes_turns=len(sessions) < len(self.sides),
        )

    def _choose_pace(self, sessions: list[Session]) -> Pace:
        iteration_ns = max(1.0, *(session.iteration_ns for session in sessions))
        loops = self._loops or math.ceil(_SHORTEST_STEP_NS / iteration_ns)
        loops = max(min(loops, int(_LONGEST_LOOPED_STEP_NS / iteration_ns)), 1)
        # A reset between two profiled iterations would be profiled with them.
        resets = any(session.ready.resets for session in sessions)
        rounds = min(max(round(_ROUNDS_SPAN_NS / (iteration_ns * loops)), _FEWEST_ROUNDS), _MOST_ROUNDS)
        if iteration_ns > _LONG_ITERATION_NS:
            rounds = 3 if iteration_ns < 12 * _LONG_ITERATION_NS else 1
        return Pace(loops, 1 if resets else min(loops, _MOST_PROFILED_LOOPS), rounds)
