"""The iterations in a timeline, and where its warm-up ends."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from regressgate.compare.patterns import matches
from regressgate.model.errors import suggest
from regressgate.traces.format import View
from regressgate.traces.source import TraceError
from regressgate.traces.timeline.events import Ints, Mask, Role, Timeline
from regressgate.traces.timeline.markers import BATCH, STEP

_STRAY_EVENTS = 20  # as many as the end of a loop may leave in a step that ran no iteration
_EMPTY_STEP = "A step at its start or end holds next to nothing, so it is not counted as an iteration."


class Window(NamedTuple):
    """A stretch of time on every thread. It holds what starts in it, and the kernels launched in it."""

    start: int = -(1 << 63)
    end: int = (1 << 63) - 1
    iterations: int | None = None
    total: int | None = None  # the time within its iterations
    notes: tuple[str, ...] = ()
    gaps: tuple[str, ...] = ()

    def holds(self, times: Ints) -> Mask:
        return (times >= self.start) & (times < self.end)


def chosen_window(timeline: Timeline, view: View, launch_times: Ints) -> Window:
    """The part of the timeline that the view asks for."""
    marks = step_marks(timeline, view.step)
    steps = _steps(timeline, marks)
    if view.step and not steps:
        names = {timeline.names[name] for name in np.unique(timeline.spans.name)}
        raise TraceError(f"no range is named '{view.step}'. {suggest(view.step, names)}")
    if not steps:
        return _counted_window(timeline, view, launch_times) if view.warmup else Window()
    is_torch = (marks & timeline.named(STEP.__eq__)).any()
    skips_first, skips_last = _empty_ends(timeline, steps, launch_times) if is_torch else (False, False)
    start = steps[1].start if skips_first else Window().start
    end = steps[-1].start if skips_last else Window().end
    steps = steps[skips_first : len(steps) - skips_last]
    kept = view.after_warmup(steps)
    if view.warmup or view.step:
        start, end = kept[0].start, min(end, int(timeline.spans.end[marks].max()))
    is_whole_file = view.verbatim and not view.per_iteration
    return (Window() if is_whole_file else Window(start, end))._replace(
        iterations=len(kept),
        total=sum(step.end - step.start for step in kept) if is_torch or view.step else None,
        notes=(_EMPTY_STEP,) if skips_first or skips_last else (),
        gaps=_untraced_steps(timeline, steps, launch_times),
    )


def step_marks(timeline: Timeline, pattern: str | None) -> Mask:
    """The spans that mark iterations: those that fit the pattern, or else the profiler's own."""
    if pattern:
        return timeline.named(lambda name: matches(name, [pattern]))
    steps = timeline.named(STEP.__eq__)
    return steps if steps.any() else timeline.named(BATCH.match)


def _steps(timeline: Timeline, marks: Mask) -> list[Window]:
    """Every process marks its own steps, so those of the one with the most stand for all."""
    spans = timeline.spans
    marks = marks & ~timeline.named(lambda name: BATCH.match(name) and name.endswith(" Backward"))
    if not marks.any():
        return []
    processes: defaultdict[str, list[Window]] = defaultdict(list)
    for thread, start, end in zip(
        *(at[marks].tolist() for at in (spans.thread, spans.start, spans.end)), strict=True
    ):
        processes[timeline.thread_name(thread)[0]].append(Window(start, end))
    steps = max(processes.values(), key=len)
    return sorted(steps)


def _events_in(timeline: Timeline, step: Window, launch_times: Ints) -> int:
    """Its spans and launches, less Python frames and its own mark."""
    spans = step.holds(timeline.spans.start) & (timeline.spans.role != Role.FRAME)
    return max(int(np.count_nonzero(spans) + np.count_nonzero(step.holds(launch_times))) - 1, 0)


def _empty_ends(timeline: Timeline, steps: list[Window], launch_times: Ints) -> tuple[bool, bool]:
    """`profiler.step()` opens a step, so a loop leaves an empty one first or last, where it calls that."""
    first, middle, last = (_events_in(timeline, steps[at], launch_times) for at in (0, len(steps) // 2, -1))
    few = min(max(first, middle, last) / 10, _STRAY_EVENTS)
    return first < few, last < few


def _untraced_steps(timeline: Timeline, steps: list[Window], launch_times: Ints) -> tuple[str, ...]:
    """When CUPTI stops part-way, launches vanish with their kernels, and only the steps go on."""
    if not len(launch_times):
        return ()
    last_launch = launch_times.max()
    idle = [step for step in steps if step.start > last_launch]
    if len(idle) in (0, len(steps)):
        return ()
    usual, last = (_events_in(timeline, step, launch_times) for step in (steps[0], steps[-1]))
    if len(idle) == 1 and last * 3 < usual:  # what followed the loop
        return ()
    return (
        f"The last {len(idle):,} of its {len(steps):,} iterations launch nothing on the GPU, so tracing "
        "stopped part-way, as it does when its buffers are full. Record fewer iterations.",
    )


def _counted_window(timeline: Timeline, view: View, launch_times: Ints) -> Window:
    """With no marks, the names that occur equally often in every iteration show where the warm-up ends."""
    if not view.iterations:
        raise TraceError(
            "it marks no iterations, so its warm-up cannot be found. Name the range round one iteration "
            "with --step, or say with --iterations how many follow the warm-up."
        )
    every = view.warmup + view.iterations
    spans, events = timeline.spans, timeline.device_events
    ops = ~spans.having(Role.FRAME)
    names = np.concatenate([spans.name[ops], events.name])
    times = np.concatenate([spans.start[ops], launch_times])
    order = np.lexsort((times, names))
    _, firsts, counts = np.unique(names[order], return_index=True, return_counts=True)
    regular = counts % every == 0
    if counts[regular].sum() * 2 <= counts.sum():
        raise TraceError(
            f"most of its calls do not divide into {view.warmup} iterations of warm-up and "
            f"{view.iterations} more. --iterations counts those after the warm-up; or name the range round "
            "one iteration with --step."
        )
    # A name that is only used in setting up may be regular by chance, and ends before the others begin.
    ends = times[order[(firsts + counts - 1)[regular]]]
    cuts = times[order[(firsts + counts // every * view.warmup)[regular]]]
    return Window(int(cuts[ends >= np.median(cuts)].min()), iterations=view.iterations)
