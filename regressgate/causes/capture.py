"""One more process of a side, outside the timed samples: where its ops come from, and its trace."""

import os
import time
import tokenize
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from regressgate.measure.processes import Side, Worker
from regressgate.measure.session import Session
from regressgate.model.located import Located
from regressgate.model.subject import Detail, Site
from regressgate.model.work import Work
from regressgate.profilers import PROFILERS

_MOST_CAPTURES = 5
_REPEAT_FOR_S = 0.3
_SHORT_ITERATION_NS, _FEWEST_SHORT_CAPTURES = 1e7, 3  # even when an interruption has used that time up


@dataclass(frozen=True)
class DetailedCapture:
    captures: tuple[Located, ...]  # of successive iterations; none where the profiler cannot tell
    sources: Mapping[str, str]  # the text of the user's Python files that it loaded
    work: Work | None
    trace: Path | None  # in Chrome's format


def capture_in_detail(
    worker: Worker, side: Side, folder: Path, *, with_work: bool = False, settling_calls: int = 0
) -> DetailedCapture:
    """The trace is left in `folder`. A profiler that wraps the worker, as nsys does, leaves none."""
    workload = side.workload
    wraps = bool(PROFILERS.load(workload.profiler).wrap(Site(workload, side.project.root, folder)))
    session = Session(worker, workload, examine=with_work, with_output=False)
    if settling_calls:
        session.step(settling_calls)
    names, sources = own_sources(session, side)
    captures = tuple(_captures(session, names))
    if wraps:
        worker.leave()
    else:
        session.inspect(Detail(folder, shapes=True))
    traces = sorted(path for path in folder.glob("*") if path.name.endswith((".json", ".json.gz")))
    return DetailedCapture(captures, sources, session.work, traces[0] if traces else None)


def own_sources(session: Session, side: Side) -> tuple[Mapping[str, str], Mapping[str, str]]:
    """The user's Python files that it has loaded: their names by their paths, and their texts by name."""
    paths = (side.checkout / file for file in session.origins().files if file.endswith(".py"))
    names = {str(path): Path(os.path.relpath(path, side.project.root)).as_posix() for path in paths}
    return names, {name: _read(path) for path, name in names.items()}


def _captures(session: Session, names: Mapping[str, str]) -> Iterator[Located]:
    """A short iteration is taken several times, since one interruption would outweigh it."""
    deadline = time.monotonic() + _REPEAT_FOR_S
    fewest = _FEWEST_SHORT_CAPTURES if session.iteration_ns < _SHORT_ITERATION_NS else 1
    for taken in range(1, _MOST_CAPTURES + 1):
        if (located := session.locate(names)) is None:
            return
        yield located
        if taken >= fewest and time.monotonic() > deadline:
            return


def _read(path: str) -> str:
    with tokenize.open(path) as file:  # as Python reads it: a BOM, a coding line, any line ending
        return file.read()
