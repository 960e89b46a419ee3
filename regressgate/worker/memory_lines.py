"""Where in the user's code a long run's memory goes: what it keeps, and the arrays that numpy makes."""

import gc
import os
import sys
import traceback
import tracemalloc
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from regressgate.model.located import Frame
from regressgate.worker import numpy_bytes

_DEPTH = 16


def kept_bytes(run: Callable[[], object], sources: Mapping[str, str]) -> Counter[Frame]:
    """What a second `run` leaves behind. Of a tensor, only its Python object is seen."""
    tracemalloc.start(_DEPTH)
    snapshots = []
    for _ in range(2):
        run()
        gc.collect()
        snapshots.append(tracemalloc.take_snapshot())
    tracemalloc.stop()
    found: Counter[Frame] = Counter()
    for change in snapshots[1].compare_to(snapshots[0], "traceback"):
        if line := _own_line(((each.filename, each.lineno) for each in reversed(change.traceback)), sources):
            found[line] += change.size_diff
    return +found


def array_bytes(run: Callable[[], object], sources: Mapping[str, str]) -> Counter[Frame]:
    found: Counter[Frame] = Counter()

    def note(size: int) -> None:
        stack = ((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(sys._getframe()))
        if line := _own_line(stack, sources):
            found[line] += size

    with numpy_bytes.counting(note):
        run()
    return found


def _own_line(stack: Iterable[tuple[str, int]], sources: Mapping[str, str]) -> Frame | None:
    own = ((sources.get(os.path.realpath(file)), line) for file, line in stack)
    return next((Frame(file, line) for file, line in own if file), None)
