"""One worker's life: set-up, warm-up, its turns, and what came of them."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import median
from typing import Any

from regressgate.measure.machine import Pause
from regressgate.measure.processes import Worker
from regressgate.measure.reduce import op_times
from regressgate.model.errors import DeviceAbsentError, RegressgateError, WorkloadError
from regressgate.model.located import Located
from regressgate.model.profile import Profile
from regressgate.model.sample import Sample
from regressgate.model.subject import Detail
from regressgate.model.work import Output, Work
from regressgate.worker.clock import Lap
from regressgate.worker.messages import Origins, Ready

_PROFILER_ALLOWANCE = 5  # timeouts; a profiled iteration is slower, and its events must be read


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
    def __init__(self, worker: Worker, warmup: int, *, with_work: bool, with_output: bool) -> None:
        """Sets the worker up and warms it. The work and the output are each taken at a fixed iteration."""
        self.worker = worker
        worker.ask("set_up", doing="setting up")
        self.output: Output | None
        first, self.output = worker.ask("first_iteration", with_output)
        warm: list[Lap] = [first, *(worker.ask("step", 1) for _ in range(warmup - 1))]
        self.iteration_ns = min(lap.wall_ns - lap.preempted_ns for lap in warm)
        self.ready: Ready = self._profiler_says("get_ready")
        self.work: Work | None = self._profiler_says("work") if with_work else None
        self.pause = Pause(self.ready.pid)
        self.profiles: list[Profile] = []
        self._profile_laps: list[Lap] = []
        self._totals: list[float] = []
        self._probes: list[float] = []

    def origins(self) -> Origins:
        origins: Origins = self._profiler_says("origins")
        return origins

    def inspect(self, detail: Detail) -> Profile | None:
        """One detailed capture, after which the worker ends."""
        profile: Profile | None = self._profiler_says("inspect", detail)
        return next(filter(None, [profile, *self.worker.stop(detail)]), None)

    def locate(self, sources: Mapping[str, str]) -> Located | None:
        """One iteration, by the lines of `sources` that its ops come from."""
        located: Located | None = self._profiler_says("locate", dict(sources))
        return located

    def step(self, pace: Pace) -> None:
        with self.pause.lifted():
            step: Lap = self.worker.ask("step", pace.loops)
            self._totals.append((step.wall_ns - step.preempted_ns) / pace.loops)

    def probe(self) -> None:
        self._probes.append(self._profiler_says("probe"))

    def profile(self, pace: Pace) -> None:
        with self.pause.lifted():
            profile, lap = self._profiler_says("profile", pace.profiled_loops)
        self.profiles += [profile] if profile else []
        self._profile_laps.append(lap)

    def finish(self, pace: Pace, parent: int) -> Sample:
        self.pause.resume()
        self.profiles += self.worker.stop()
        if gaps := [gap for profile in self.profiles for gap in profile.gaps]:
            raise WorkloadError(f"Its capture is incomplete. {gaps[0]}")
        if len(self.profiles) != len(self._profile_laps):
            counts = f"{len(self.profiles)} of {len(self._profile_laps)}"
            raise WorkloadError(f"Its capture is incomplete: it holds {counts} profiled iterations.")
        return Sample(
            totals=tuple(self._totals),
            ops=op_times(self.profiles, self._profile_laps, pace.profiled_loops),
            probe_ns=median(self._probes) if self._probes else None,
            peak_bytes=self.ready.peak_bytes,
            parent=parent,
        )

    def _profiler_says(self, method: str, *arguments: object) -> Any:
        return self.worker.ask(method, *arguments, doing="being profiled", allowance=_PROFILER_ALLOWANCE)
