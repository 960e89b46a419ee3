"""A timeline summed into a profile."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from regressgate.model.kernel import UNATTRIBUTED
from regressgate.model.profile import Domain, Profile
from regressgate.traces.format import Format, Listing, View
from regressgate.traces.source import Source, TraceError
from regressgate.traces.spans import sum_ops
from regressgate.traces.timeline.attribution import Launches, Owners
from regressgate.traces.timeline.events import Ints, Mask, Numbering, Role, Timeline
from regressgate.traces.timeline.iterations import Window, chosen_window, step_marks
from regressgate.traces.timeline.losses import losses
from regressgate.traces.timeline.markers import BATCH, op_type
from regressgate.traces.timeline.nesting import Nesting

Row = tuple[Domain, str, int, int, int]
Load = Callable[[Source, bool], Timeline]
"""Reads a file's timeline, with details (shapes, frames, grids) or, faster, without."""

_GROUPINGS = ("op", "kernel", "range", "module", "shape", "layer", "call", "direction")
_NEED_DETAILS = ("module", "shape", "layer")
_PUSHED = (Role.ANNOTATION, Role.NVTX_OP, Role.NVTX_RANGE, Role.CALL_MARKER, Role.STACK_MARKER)
_NO_KERNELS = "it holds no GPU kernels."


def timeline_format(recognise: Callable[[Source], bool], load: Load) -> Format:
    def read(source: Source, view: View) -> Profile:
        verbatim = view.verbatim and not view.per_iteration and not view.by
        summary = Summary(load(source, view.by in _NEED_DETAILS), view.by, verbatim=verbatim)
        return view.divided(summary.profile(chosen_window(summary.timeline, view, summary.launches.time)))

    def kernels(source: Source, view: View) -> Listing:
        summary = Summary(load(source, True))
        summary.require_kernels()
        window = chosen_window(summary.timeline, view, summary.launches.time)
        return Listing(summary.profile(window), summary.launches.kernels(window.holds(summary.launches.time)))

    return Format(recognise, read, _GROUPINGS, kernels)


class Summary:
    """With `by`, the rows are kernel time by owner, or without kernels the spans' own time by owner."""

    def __init__(
        self, timeline: Timeline, by: str | None = None, *, op_types: bool = False, verbatim: bool = False
    ) -> None:
        """`op_types` names ONNX Runtime's ranges by the type of their node, whatever `by` is.

        `verbatim` keeps apart the steps that old torch traces file as operators.
        """
        self._op_names = (verbatim and timeline.spellings) or timeline.names
        self.timeline, self._by = timeline, by
        self.launches = Launches(timeline)
        self._kernels = timeline.device_events.having(Role.KERNEL, Role.GRAPH)
        self._loss_notes, self._loss_gaps = losses(timeline)
        wrappers = timeline.named(BATCH.match)
        has_nodes = wrappers.any() and timeline.named(lambda name: op_type(name) != name).any()
        self._shown = ~timeline.spans.having(Role.FRAME) & ~(wrappers & has_nodes)
        self._op_types = by == "op" or (op_types and has_nodes)
        if by == "kernel":
            self.require_kernels()

    def require_kernels(self) -> None:
        if not self._kernels.any():
            raise TraceError(" ".join((_NO_KERNELS, *self.timeline.gaps, *self._loss_gaps)))

    def profile(self, window: Window, without: Mask | None = None) -> Profile:
        """The sums over a window. The spans in `without` get no row."""
        timeline = self.timeline
        spans = window.holds(timeline.spans.start) & self._shown
        spans &= True if without is None else ~without
        ops = sum_ops(self._rows(spans, window.holds(self.launches.time)))
        gaps = (*timeline.gaps, *self._loss_gaps, *window.gaps)
        if not gaps and not len(timeline.spans) and not len(timeline.device_events):
            gaps = (
                "The capture holds no operator, range or kernel. Check what the profiler was told to record.",
            )
        return Profile(
            timeline.source,
            ops,
            total=window.total,
            device=timeline.device,
            notes=(*timeline.notes, *self._loss_notes, *window.notes, *self._notes()),
            gaps=gaps,
            iterations=window.iterations,
        )

    def each_step(self, pattern: str) -> list[Profile]:
        """One profile for each range that fits the pattern, in order of time, without that range's row."""
        spans, marks = self.timeline.spans, step_marks(self.timeline, pattern)
        steps = sorted(zip(spans.start[marks].tolist(), spans.end[marks].tolist(), strict=True))
        return [self.profile(Window(start, end, total=end - start), marks) for start, end in steps]

    def _rows(self, spans: Mask, events: Mask) -> Iterator[Row]:
        timeline = self.timeline
        if self._by and self._kernels.any():
            chosen = np.flatnonzero(events & self._kernels)
            if self._by == "kernel":
                return self._device_rows(
                    "kernel", chosen, timeline.names, timeline.device_events.name[chosen]
                )
            return self._device_rows("kernel", chosen, *self._owned(self.launches.owners(chosen)))
        ops = spans & timeline.spans.having(Role.OP)
        if self._by == "range" or (self._by and not ops.any()):
            return self._span_rows("range", spans & ~ops)
        return self._span_rows("cpu", ops) if self._by else self._all_rows(spans, ops, events)

    def _all_rows(self, spans: Mask, ops: Mask, events: Mask) -> Iterator[Row]:
        yield from self._span_rows("cpu", ops)
        yield from self._span_rows("range", spans & ~ops)
        names = self.timeline.device_events.name
        kernels, copies = np.flatnonzero(events & self._kernels), np.flatnonzero(events & ~self._kernels)
        yield from self._device_rows("kernel", kernels, self.timeline.names, names[kernels])
        yield from self._device_rows("memory", copies, self.timeline.names, names[copies])

    def _span_rows(self, domain: Domain, chosen: Mask) -> Iterator[Row]:
        spans = self.timeline.spans
        own = self._self_time[chosen]
        names, numbers = self._op_names if domain == "cpu" else self.timeline.names, spans.name[chosen]
        if self._by == "shape":
            details = map(self.timeline.detail, spans.extra[chosen].tolist())
            pairs = zip(numbers.tolist(), details, strict=True)
            names, numbers = _numbered([f"{names[n]} {d.arguments or ''}".rstrip() for n, d in pairs])
        elif self._by not in (None, "op", "range"):
            owned = self._owned(Owners(self.timeline, spans.thread[chosen], spans.start[chosen]))
            return _sums(domain, *owned, own, own)
        elif self._op_types and domain == "range":
            names = [op_type(name) for name in names]
        total = spans.end[chosen]
        total -= spans.start[chosen]
        return _sums(domain, names, numbers, own, total.clip(min=0, out=total))

    def _device_rows(
        self, domain: Domain, chosen: Ints, names: Sequence[str], numbers: Ints
    ) -> Iterator[Row]:
        events = self.timeline.device_events
        durations = (events.end[chosen] - events.start[chosen]).clip(min=0)
        return _sums(domain, names, numbers, durations, durations)

    def _owned(self, owners: Owners) -> tuple[list[str], Ints]:
        return _numbered([owner or UNATTRIBUTED for owner in getattr(owners, str(self._by))()])

    @cached_property
    def _self_time(self) -> Ints:
        """Operators nest only in operators and ranges in ranges, so that each domain adds up."""
        spans = self.timeline.spans
        times = np.zeros(len(spans), np.int64)
        for roles in ((Role.OP,), _PUSHED, (Role.NVTX_LOOSE,)):
            if (chosen := spans.having(*roles) & (spans.end > spans.start)).any():
                times += Nesting(spans, chosen).self_time
        return times

    def _notes(self) -> Iterator[str]:
        events = self.timeline.device_events
        if graphs := np.count_nonzero(events.having(Role.GRAPH)):
            yield (
                f"{graphs:,} CUDA graph replays count as one kernel each. To list the kernels in them, "
                "record with `--cuda-graph-trace=node`."
            )
        orphans = np.count_nonzero(self._kernels & (self.launches.call < 0))
        if orphans and self._by not in (None, "kernel"):
            yield f"{orphans:,} kernels have no launch call in the file, so they are {UNATTRIBUTED}."


def _numbered(labels: list[str]) -> tuple[list[str], Ints]:
    numbering: Numbering[str] = Numbering()
    numbers = np.fromiter(map(numbering.__getitem__, labels), np.int64, len(labels))
    return list(numbering), numbers


def _sums(domain: Domain, names: Sequence[str], numbers: Ints, own: Ints, total: Ints) -> Iterator[Row]:
    counts = np.bincount(numbers)
    owns, totals = (np.bincount(numbers, times) for times in (own, total))  # exact up to 104 days
    for number in np.flatnonzero(counts).tolist():
        yield domain, names[number], int(counts[number]), int(owns[number]), int(totals[number])
