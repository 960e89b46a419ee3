"""One worker's life: its set-up and warm-up, and the passes that each take series from it."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from regressgate.measure.machine import Pause
from regressgate.measure.processes import Worker
from regressgate.model.errors import DeviceAbsentError, RegressgateError, WorkloadError
from regressgate.model.located import Located
from regressgate.model.metric import PEAK_MEMORY, PROBE, TIME
from regressgate.model.profile import Op, OpId, Profile
from regressgate.model.sample import Key, Series
from regressgate.model.subject import Detail
from regressgate.model.work import Work
from regressgate.model.workload import Workload
from regressgate.worker.clock import Lap
from regressgate.worker.messages import Origins, Request
from regressgate.worker.server import Server

R = TypeVar("R")

_PROFILER_ALLOWANCE = 5  # timeouts; a profiled iteration is slower, and its events must be read
_SHORTEST_LUMP_NS = 2e4  # a turn of another process is longer, and ordinary jitter shorter
_LONG_NS = 1e6  # a call this long may be preempted in every round


class IncompleteCaptureError(WorkloadError):
    """A pass lacks some of what it was to measure."""


@dataclass(frozen=True)
class Pace:
    """How a process is sampled. Both sides get the same."""

    loops: int  # iterations in one timed step
    profiled_loops: int
    rounds: int


@contextlib.contextmanager
def blaming(label: str | None) -> Iterator[None]:
    """Makes any failure a WorkloadError, and says which side it came from where there are two."""
    try:
        yield
    except DeviceAbsentError:
        raise
    except WorkloadError as error:
        raise error.on(label) from None
    except RegressgateError as error:
        raise WorkloadError(str(error)).on(label) from None


class Session:
    """A worker that is set up and warm."""

    def __init__(self, worker: Worker, workload: Workload, *, examine: bool, with_output: bool) -> None:
        """A process that is examined has its work counted. The output is the first iteration's."""
        self.worker, self.workload, self.is_examined = worker, workload, examine
        worker.ask(Request(Server.set_up), doing="setting up")
        first, self.output = worker.ask(Request(Server.first_iteration, with_output))
        warm = [first, *(worker.ask(Request(Server.step, 1))[0] for _ in range(workload.warmup - 1))]
        self.iteration_ns = min(lap.own_ns for lap in warm)
        self.ready = self.ask_profiler(Request(Server.get_ready))
        self.pause = Pause(self.ready.pid)
        self.work: Work | None = None
        self.profiles: list[Profile] = []

    def origins(self) -> Origins:
        return self.ask_profiler(Request(Server.origins))

    def count_work(self) -> None:
        """Call it first, so that the work is that of the same iteration in every process."""
        self.work = self.ask_profiler(Request(Server.work))

    def inspect(self, detail: Detail) -> Profile | None:
        """One detailed capture, after which the worker ends."""
        detail.folder.mkdir(parents=True, exist_ok=True)
        profile = self.ask_profiler(Request(Server.inspect, detail))
        return next(filter(None, [profile, *self.worker.stop(detail)]), None)

    def locate(self, sources: Mapping[str, str]) -> Located | None:
        """One iteration, by the lines of `sources` that its ops come from."""
        return self.ask_profiler(Request(Server.locate, dict(sources)))

    def finish(self) -> None:
        """End the worker. Some profilers report only then."""
        self.pause.resume()
        self.profiles += self.worker.stop()

    def ask_profiler(self, request: Request[Server, R]) -> R:
        return self.worker.ask(request, doing="being profiled", allowance=_PROFILER_ALLOWANCE)


class Pass:
    """One way of measuring one process. The sides take its rounds in turn."""

    is_timed = False  # then the machine's speed may be probed after each round
    enough_s = math.inf  # a side's time after which further rounds may be left out

    def __init__(self, session: Session, pace: Pace) -> None:
        self.session, self.pace = session, pace
        self.values: dict[Key, list[float]] = defaultdict(list)

    @property
    def rounds(self) -> int:
        return 0

    def take_round(self) -> None:
        raise NotImplementedError

    def series(self) -> dict[Key, Series]:
        """What it measured. It is asked after the worker has ended."""
        return {key: tuple(values) for key, values in self.values.items()}


class PeakMemory(Pass):
    """It was read during the warm-up, before any profiler ran."""

    def series(self) -> dict[Key, Series]:
        peak_bytes = self.session.ready.peak_bytes
        return {} if peak_bytes is None else {(PEAK_MEMORY, None): (peak_bytes,)}


class CountedWork(Pass):
    """Its counts are exact, so they are the session's `work` and no series."""

    @property
    def rounds(self) -> int:
        return int(self.session.is_examined)

    def take_round(self) -> None:
        self.session.count_work()


class SteadyTime(Pass):
    """The total without the profiler, and the subject's own metrics."""

    is_timed = True

    @property
    def rounds(self) -> int:
        return self.pace.rounds

    def take_round(self) -> None:
        lap, metrics = self.session.worker.ask(Request(Server.step, self.pace.loops))
        for metric, value in {TIME: lap.own_ns / self.pace.loops, **metrics}.items():
            self.values[metric, None].append(value)

    def series(self) -> dict[Key, Series]:
        for (metric, _), values in self.values.items():
            if len(values) < self.rounds:
                given = f"`read_metrics` gave '{metric.name}' in {len(values)} of {self.rounds} rounds"
                raise IncompleteCaptureError(f"{given}. Return it every time.")
        return super().series()


class ProfiledOps(Pass):
    """Each op's self time, and the profiler's figures of the whole."""

    is_timed = True
    enough_s = 0.25  # reading thousands of events takes longer than running them

    def __init__(self, session: Session, pace: Pace) -> None:
        super().__init__(session, pace)
        self._laps: list[Lap] = []

    @property
    def rounds(self) -> int:
        return 0 if self.session.workload.profiler == "none" else self.pace.rounds

    def take_round(self) -> None:
        profile, lap = self.session.ask_profiler(Request(Server.profile, self.pace.profiled_loops))
        self._laps.append(lap)
        if profile:
            self.session.profiles.append(profile)

    def series(self) -> dict[Key, Series]:
        profiles = self.session.profiles
        if gaps := [gap for profile in profiles for gap in profile.gaps]:
            raise IncompleteCaptureError(f"Its capture is incomplete. {gaps[0]}")
        if len(profiles) != len(self._laps):
            counts = f"{len(profiles)} of {len(self._laps)}"
            raise IncompleteCaptureError(f"Its capture is incomplete: it holds {counts} profiled iterations.")
        for profile in profiles:
            for metric, value in profile.figures_by_metric().items():
                self.values[metric, None].append(value)
        for op, times in op_times(profiles, self._laps, self.pace.profiled_loops).items():
            self.values[TIME.in_unit(profiles[-1].unit), op] += times
        return super().series()


class MachineSpeed(Pass):
    """Small fixed work, timed after each round of a timed pass when there is no other side."""

    def take_round(self) -> None:
        # This CPU's speed says nothing of a GPU's, or of a device that wrote its own trace.
        if not (self.session.ready.accelerator or self.session.workload.trace):
            self.values[PROBE, None].append(self.session.ask_profiler(Request(Server.probe)))


PASSES: tuple[type[Pass], ...] = (PeakMemory, CountedWork, SteadyTime, ProfiledOps)
"""What a sample is made of, in order. A profiler may slow its process for good, so the total comes first."""


def op_times(profiles: Sequence[Profile], laps: Sequence[Lap], loops: int) -> dict[OpId, tuple[float, ...]]:
    """Each op's self time per iteration in each round, less the time that other processes took."""
    rounds = [{op.id: op for op in profile.ops} for profile in profiles]
    pieces = {op: _pieces([ops.get(op) for ops in rounds]) for op in {op: 0 for ops in rounds for op in ops}}
    if any(lap.preempted_ns for lap in laps) and all(profile.unit == "ns" for profile in profiles):
        inside = [piece for own in pieces.values() for piece in own]
        between = [max(lap.wall_ns - sum(piece[at] for piece in inside), 0) for at, lap in enumerate(laps)]
        _subtract_preemption([*inside, between], laps)
    return {op: tuple(sum(times) / loops for times in zip(*own, strict=True)) for op, own in pieces.items()}


def _pieces(rounds: Sequence[Op | None]) -> list[list[float]]:
    """An op's times by round: one list for each call, or one for their sum where calls cannot be matched."""
    calls = [op.each if op else () for op in rounds]
    if calls[0] and len({len(each) for each in calls}) == 1:
        return [list(times) for times in zip(*calls, strict=True)]
    return [[op.self_time if op else 0.0 for op in rounds]]


def _subtract_preemption(pieces: Sequence[list[float]], laps: Sequence[Lap]) -> None:
    """Preemption comes in lumps, which land in whatever is running. The longest pieces give it back."""
    best = [min(piece) for piece in pieces]
    long = [piece for piece, least in zip(pieces, best, strict=True) if least > _LONG_NS]
    for at, lap in enumerate(laps):
        owed = lap.preempted_ns
        excess = ((piece[at] - least, piece) for piece, least in zip(pieces, best, strict=True))
        for over, piece in sorted((hit for hit in excess if hit[0] > _SHORTEST_LUMP_NS), reverse=True):
            piece[at] -= min(over, owed)
            owed -= min(over, owed)
        whole = sum(piece[at] for piece in long)
        for piece in long if owed < whole else ():  # what is left was lost in their best round too
            piece[at] *= 1 - owed / whole
