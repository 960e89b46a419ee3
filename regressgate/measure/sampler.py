"""The scheduler: takes samples of one workload, on one side or on two side by side, and gathers them."""

import contextlib
import math
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import psutil

from regressgate.compare.work import agreed_work, is_small, output_difference, tolerance_of
from regressgate.measure.machine import choose_cores, pin, usable_cores
from regressgate.measure.processes import Side, Workers
from regressgate.measure.session import PASSES, MachineSpeed, Pace, Pass, Session, blaming
from regressgate.model import notes
from regressgate.model.metric import TIME
from regressgate.model.profile import Profile
from regressgate.model.sample import Evidence, Sample
from regressgate.model.work import OpWork, Output, Work
from regressgate.model.workload import Workload
from regressgate.worker.messages import Origins, Request
from regressgate.worker.server import Server

_EXAMINED_PROCESSES = 2  # a side; their work and output must agree to count as exact
_SHORTEST_STEP_NS = 2e6  # shorter workloads are looped
_LONGEST_LOOPED_STEP_NS = 1e8
_MOST_PROFILED_LOOPS = 64
_ROUNDS_SPAN_NS = 8e7  # the unprofiled time that one process's rounds aim to add up to
_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 11
_ROUNDS_ALWAYS_TAKEN = 4  # of a pass that has had enough time
_LONG_ITERATION_NS = 3e8  # above this, new processes are a better use of time than more rounds
_SLOW_IMPORTS_S = 1.0


class Sampler:
    def __init__(self, workers: Workers, sides: Sequence[Side], loops: int | None = None) -> None:
        """`loops` is a baseline's, so that head is stepped as it was."""
        is_paired = any(side.head_checkout for side in sides)
        self.sides = [replace(side, is_paired=is_paired) for side in sides]
        self.taken = [Samples(side.workload) for side in sides]
        self.seconds = 0.0
        self.pace: Pace | None = None
        self.take_turns = any(side.workload.take_turns for side in sides)
        self._workers = workers
        self._loops = loops

    @property
    def count(self) -> int:
        return len(self.taken[0].samples)

    def evidence(self) -> list[Evidence]:
        return [side.evidence() for side in self.taken]

    def sample(self, fork_server: int = 0, *, examine: bool = False) -> float:
        """One more process on each side, from the fork servers of this number. Returns the seconds so far."""
        started = time.monotonic()
        examine = examine or self.count < _EXAMINED_PROCESSES
        if self.count and not self._workers.share_a_fork_server(self.sides):
            self._workers.renew_fork_servers()  # or each one's own bias would be in every pair
        waiting = random.sample(range(len(self.sides)), len(self.sides))
        cores: list[int] = []
        while waiting:
            with contextlib.ExitStack() as stack:
                live: dict[int, Session] = {}
                while waiting and not (live and self._must_take_turns(live)):
                    index = waiting.pop()
                    live[index] = self._begin(index, stack, examine)
                cores = cores or self._cores(live)
                self._measure(live, cores, fork_server)
        self.seconds += time.monotonic() - started
        return self.seconds

    def _blaming(self, index: int) -> contextlib.AbstractContextManager[None]:
        return blaming(self.sides[index].label if len(self.sides) > 1 else None)

    def _begin(self, index: int, stack: contextlib.ExitStack, examine: bool) -> Session:
        side = self.sides[index]
        with self._blaming(index):
            worker = stack.enter_context(self._workers.start(side))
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

    def _measure(self, live: dict[int, Session], cores: list[int], fork_server: int) -> None:
        pace = self.pace = self.pace or self._choose_pace(list(live.values()))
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
                series = {key: v for sides in (*passes, probes) for key, v in sides[index].series().items()}
            self.taken[index].add(session, Sample(series, fork_server), pace)

    def _take_rounds(self, sides: Mapping[int, Pass], probes: Mapping[int, Pass]) -> None:
        """The sides alternate strictly: each finds the caches as the other left them, at the same speed."""
        deadline = time.monotonic() + sum(each.enough_s for each in sides.values())
        may_stop_early = len(sides) == len(self.sides)  # sides that take turns must get as many rounds
        for done in range(max(each.rounds for each in sides.values())):
            if may_stop_early and done >= _ROUNDS_ALWAYS_TAKEN and time.monotonic() > deadline:
                return
            for index, each in sides.items():
                if done < each.rounds:
                    with self._blaming(index), each.session.pause.lifted():
                        each.take_round()
                        if each.is_timed and len(self.sides) == 1:
                            probes[index].take_round()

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


class Samples:
    """One side's processes so far."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self.samples: list[Sample] = []
        self.origins = Origins({}, ())
        self.accelerator: str | None = None
        self.start_method = ""
        self._works: list[Work] = []
        self._counts_only = True
        self._outputs: list[Output] = []
        self._remarks: dict[str, None] = {}
        self._op_time = TIME
        self._ops_are_functions = False
        self._import_seconds: Mapping[str, float] = {}

    @property
    def has_small_output(self) -> bool:
        return any(map(is_small, self._outputs[:1]))

    def add(self, session: Session, sample: Sample, pace: Pace) -> None:
        self.samples.append(sample)
        self.start_method = "fork" if session.worker.forked else "spawn"
        self.accelerator = session.ready.accelerator or self.accelerator
        self._import_seconds = session.ready.import_seconds if session.worker.forked else {}
        if session.output is not None:
            self._outputs.append(session.output)
        self._counts_only &= session.work is None
        work = session.work
        if self._counts_only:
            work = agreed_work([_calls(profile, pace.profiled_loops) for profile in session.profiles])
        if work:
            self._works.append(work)
        self._remarks |= dict.fromkeys(session.ready.notes)
        for profile in session.profiles:
            self._op_time = TIME.in_unit(profile.unit)
            self._ops_are_functions = profile.ops_are_functions
            self.accelerator = self.accelerator or profile.device
            self._remarks |= dict.fromkeys(profile.notes)

    def evidence(self) -> Evidence:
        tolerance = tolerance_of(self._workload)
        differences = (output_difference(self._outputs[0], other, tolerance) for other in self._outputs[1:])
        unsteady = next(filter(None, differences), None)
        return Evidence(
            samples=tuple(self.samples),
            work=agreed_work(self._works),
            output=self._outputs[0] if self._outputs and not unsteady else None,
            op_time=self._op_time,
            ops_are_functions=self._ops_are_functions,
            notes=(*map(notes.Remark, list(self._remarks)[:10]), *self._notes(unsteady)),
            unsteady=tuple(self._outputs) if unsteady else (),
        )

    def _notes(self, unsteady: notes.OutputDiffers | None) -> Iterator[notes.Note]:
        workload = self._workload
        if unsteady:
            yield notes.UnsteadyOutput(unsteady)
        elif count := sum(array.non_finite for array in (self._outputs or [()])[0]):
            yield notes.NonFiniteOutput(count)
        if workload.profiler != "none" and not any(sample.ops for sample in self.samples):
            yield notes.NoOps(workload.profiler)
        if (seconds := sum(self._import_seconds.values())) > _SLOW_IMPORTS_S:
            yield notes.SlowImports(seconds, (*workload.preload, *self._import_seconds))
        if workload.threads > usable_cores():
            yield notes.TooFewCores(workload.threads, usable_cores())


def _calls(profile: Profile, loops: int) -> Work:
    """Call counts, for a profiler with no other measure of work. Only the ranges are the same everywhere."""
    whole = sum(op.self_time for op in profile.ops) or 1
    ops = []
    for op in profile.ops:
        calls = None if op.count % loops else int(op.count // loops)
        ops.append(OpWork(op.name, op.domain, calls, share=op.self_time / whole))
    return Work(tuple(ops), tuple(op for op in ops if op.domain == "range"))
