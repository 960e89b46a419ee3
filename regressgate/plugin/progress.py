"""Shows how far a measurement has come, on stderr: a bar on a terminal, and a line now and then in a log."""

import contextlib
import sys
import time
from collections.abc import Iterator

from regressgate.gate.context import Progress
from regressgate.report import escape

_LOG_EVERY_S = 10


@contextlib.contextmanager
def show_progress() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield _LogLines()
        return
    from rich import console, progress

    columns = (
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
    )
    # It is drawn only when told of something: a thread that redraws it would disturb the workers.
    with progress.Progress(
        *columns, console=console.Console(stderr=True), auto_refresh=False, transient=True
    ) as bar:
        task = bar.add_task("", total=1)
        yield lambda doing, done: bar.update(
            task, description=escape.line(doing), completed=done, refresh=True
        )


class _LogLines:
    def __init__(self) -> None:
        self._next = 0.0

    def __call__(self, doing: str, done: float) -> None:
        if time.monotonic() >= self._next:
            self._next = time.monotonic() + _LOG_EVERY_S
            print(f"regressgate: {done:4.0%} {escape.line(doing)}", file=sys.stderr, flush=True)
