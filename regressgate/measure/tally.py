"""Gathers one side's sessions into its `Evidence`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from statistics import median

from regressgate.compare.output import output_difference, tolerance_of
from regressgate.compare.work import agreed_work
from regressgate.measure.machine import usable_cores
from regressgate.measure.reduce import counted_work
from regressgate.measure.session import Pace, Session
from regressgate.model.sample import Evidence, Sample
from regressgate.model.work import Output, Work
from regressgate.model.workload import Workload
from regressgate.worker.messages import Origins

_SLOW_IMPORTS_S = 1.0


class Samples:
    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self.samples: list[Sample] = []
        self.origins = Origins({}, ())
        self.accelerator: str | None = None
        self.start_method = ""
        self._works: list[Work] = []
        self._counts_only = True
        self._outputs: list[Output] = []
        self._notes: dict[str, None] = {}
        self._figures: dict[tuple[str, str], list[float]] = defaultdict(list)
        self._unit = "ns"
        self._import_seconds: Mapping[str, float] = {}

    def add(self, session: Session, sample: Sample, pace: Pace) -> None:
        self.samples.append(sample)
        self.start_method = "fork" if session.worker.forked else "spawn"
        self.accelerator = session.ready.accelerator or self.accelerator
        self._import_seconds = session.ready.import_seconds if session.worker.forked else {}
        self._outputs += [] if session.output is None else [session.output]
        self._counts_only &= session.work is None
        if self._counts_only:
            counted = agreed_work(counted_work(session.profiles, pace.profiled_loops))
            self._works += [counted] if counted else []
        elif session.work:
            self._works.append(session.work)
        self._notes |= dict.fromkeys(session.ready.notes)
        for profile in session.profiles:
            self._unit = profile.unit
            self.accelerator = self.accelerator or profile.device
            self._notes |= dict.fromkeys(profile.notes)
            for name, unit, value in profile.figures:
                self._figures[name, unit].append(value)

    def evidence(self) -> Evidence:
        tolerance = tolerance_of(self._workload)
        differences = (output_difference(self._outputs[0], other, tolerance) for other in self._outputs[1:])
        unsteady = next(filter(None, differences), None)
        return Evidence(
            samples=tuple(self.samples),
            work=agreed_work(self._works),
            output=self._outputs[0] if self._outputs and not unsteady else None,
            unit=self._unit,
            figures=tuple((name, unit, median(values)) for (name, unit), values in self._figures.items()),
            notes=(*list(self._notes)[:10], *self._own_notes(unsteady)),
            unsteady=tuple(self._outputs) if unsteady else (),
        )

    def _own_notes(self, unsteady: str | None) -> Iterator[str]:
        workload = self._workload
        if unsteady:
            yield (
                f"The output differs from process to process ({unsteady}), so it is no reference. "
                "Seed it, widen `output:`, or set `output: false`."
            )
        elif count := sum(array.non_finite for array in (self._outputs or [()])[0]):
            yield f"The output holds {count} NaN or infinite values. Check that it does real work."
        if workload.profiler != "none" and not any(sample.ops for sample in self.samples):
            yield f"The {workload.profiler} profiler saw no ops, so only the total is judged."
        if (seconds := sum(self._import_seconds.values())) > _SLOW_IMPORTS_S:
            modules = ", ".join([*workload.preload, *self._import_seconds])
            yield (
                f"Each process spends {seconds:.1f} s on importing libraries. "
                f"With `preload: [{modules}]` that is paid once, and the budget buys more samples."
            )
        if workload.threads > usable_cores():
            yield f"It asks for {workload.threads} threads on {usable_cores()} cores, which adds noise."
