"""What a valid timeline can lack. GPU tracing often fails silently, and the loss looks like a speed-up."""

from collections.abc import Iterator

import numpy as np

from regressgate.traces.timeline.events import EventTable, Ints, Mask, Role, Timeline

# A capture that is cut out of a longer run ends with a few launches whose kernels were still queued.
TOLERATED_LOSS = 0.02


def losses(timeline: Timeline) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The notes on small losses, and the gaps."""
    found = [*_lost_launches(timeline), *_lost_times(timeline)]
    notes = tuple(f"{text}." for text, _, share in found if share <= TOLERATED_LOSS)
    gaps = tuple(f"{text}. {fix}" for text, fix, share in found if share > TOLERATED_LOSS)
    return notes, gaps


def _lost_launches(timeline: Timeline) -> Iterator[tuple[str, str, float]]:
    calls, events = timeline.calls, timeline.device_events
    for role, noun in ((Role.LAUNCH, "kernel"), (Role.GRAPH_LAUNCH, "graph")):
        links = calls.link[calls.having(role) & ~_captured(calls)]
        if not len(links):
            continue
        # Without ids to join by, all that shows is whether there are kernels at all.
        lost = np.count_nonzero(~_among(links, events.link) & ((links >= 0) | (len(events) == 0)))
        if lost:
            yield (
                f"{lost:,} of {len(links):,} {noun} launches have no kernel in the file",
                "GPU tracing failed or dropped events. Check that no other profiler or counter mode holds "
                "CUPTI, synchronise the device before the capture stops, and record it again.",
                lost / len(links),
            )


def _among(values: Ints, others: Ints) -> Mask:
    """`np.isin`, which takes several times as long when most values differ."""
    ordered = np.sort(others)
    return np.searchsorted(ordered, values, side="right") > np.searchsorted(ordered, values)


def _captured(calls: EventTable) -> Mask:
    """The calls made while a graph was being recorded, which run nothing."""
    begun, ended = (
        np.searchsorted(np.sort(calls.start[calls.having(role)]), calls.start, side="right")
        for role in (Role.CAPTURE_BEGIN, Role.CAPTURE_END)
    )
    return begun > ended


def _has_nanoseconds(spans: EventTable) -> bool:
    return bool(((spans.end[:1000] - spans.start[:1000]) % 1000).any())


def _lost_times(timeline: Timeline) -> Iterator[tuple[str, str, float]]:
    spans, events = timeline.spans, timeline.device_events
    for noun, table, chosen in (
        ("kernels", events, events.having(Role.KERNEL, Role.GRAPH)),
        ("operators and ranges", spans, ~spans.having(Role.FRAME)),
    ):
        count = np.count_nonzero(chosen)
        at_zero, instant = chosen & (table.start == 0), chosen & (table.end == table.start)
        bad = (chosen & (table.end < table.start)) | (at_zero & instant)
        if np.count_nonzero(at_zero) > max(8, count * TOLERATED_LOSS):  # more than could start together
            bad |= at_zero
        # In whole microseconds a short event lasts 0, but not nearly all do. In nanoseconds none does.
        if np.count_nonzero(instant) > max(2, 0.9 * count) or (table is events and timeline.tick_ns == 1):
            bad |= instant
        elif table is spans and instant.any() and _has_nanoseconds(spans):
            bad |= instant & spans.having(Role.OP)
        if lost := np.count_nonzero(bad):
            yield (
                f"{lost:,} of {count:,} {noun} have zeroed or impossible timestamps",
                "The profiler lost their times, as it does when its buffers overflow. Record it again.",
                float(lost / count),
            )
