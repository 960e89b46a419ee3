"""Which spans of a timeline lie inside which, and which lie round a moment."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regressgate.traces.spans import nest
from regressgate.traces.timeline.events import Events, Ints, Mask


class Nesting:
    """The chosen spans of each thread as a tree. Spans are known by their index in `spans`; -1 is none."""

    def __init__(self, spans: Events, chosen: Mask) -> None:
        self._spans = spans
        self._threads = dict(_by_thread(spans, chosen))
        self.parent = np.full(len(spans), -1, np.int32)
        self.self_time = np.zeros(len(spans), np.int64)
        for order in self._threads.values():
            parents, own = nest(spans.start[order].data, spans.end[order].data)
            self.self_time[order] = np.frombuffer(own, np.int64)
            del own  # a large trace's memory peaks here
            within = np.frombuffer(parents, np.int32)
            self.parent[order] = np.where(within < 0, -1, order[within])

    def innermost(self, threads: Ints, times: Ints) -> Ints:
        """For each moment, the last span to start on that thread with `start <= time < end`."""
        found = np.full(len(times), -1)
        for thread, asked in _groups(threads):
            if (order := self._threads.get(thread)) is not None:
                at = np.searchsorted(self._spans.start[order], times[asked], side="right") - 1
                found[asked] = np.where(at < 0, -1, order[at])
        pending = np.flatnonzero(found >= 0)
        while len(pending := pending[self._spans.end[found[pending]] <= times[pending]]):
            found[pending] = self.parent[found[pending]]
            pending = pending[found[pending] >= 0]
        return found

    def outermost(self, threads: Ints, times: Ints) -> Ints:
        found = self.innermost(threads, times)
        pending = np.flatnonzero(found >= 0)
        while len(pending := pending[self.parent[found[pending]] >= 0]):
            found[pending] = self.parent[found[pending]]
        return found

    def path(self, span: int) -> list[int]:
        """From the outermost span down to this one."""
        path = []
        while span >= 0:
            path.append(span)
            span = int(self.parent[span])
        return path[::-1]


def _by_thread(spans: Events, chosen: Mask) -> Iterator[tuple[int, Ints]]:
    """Each thread's spans by start, longest first."""
    indices: NDArray[Any] = np.flatnonzero(chosen).astype(np.int32)
    groups = [(thread, indices[members]) for thread, members in _groups(spans.thread[indices])]
    del indices
    while groups:
        thread, members = groups.pop()
        yield thread, members[np.lexsort((-spans.end[members], spans.start[members]))]


def _groups(values: Ints) -> Iterator[tuple[int, Ints]]:
    """Each different value, with the places that hold it."""
    order = np.argsort(values, kind="stable")
    ordered = values[order]
    for places in np.split(order, np.flatnonzero(ordered[1:] != ordered[:-1]) + 1):
        if len(places):
            yield int(values[places[0]]), places
