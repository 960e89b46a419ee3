"""A profiler's SQLite file, opened read-only. Tables and columns come and go between versions."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from regressgate.traces.source import CutShortError, DamagedTraceError, Source, UnknownFormatError
from regressgate.traces.timeline.events import Ints, LaunchConfig

ACTIVITY = "CUPTI_ACTIVITY_KIND_"
CONFIG_COLUMNS = ("deviceId", "streamId", "gridX", "gridY", "gridZ", "blockX", "blockY", "blockZ")


class Database:
    """Table and column names must be the program's own, never the file's: they go into SQL as they are."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        # Views are left out, since one could run any query.
        self.tables = {
            name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type='table'")
        }

    def rows(self, table: str, *columns: str, default: str = "NULL") -> Iterator[tuple[Any, ...]]:
        """No rows for an absent table. A column that ends in `?` may be absent too, and then is `default`."""
        if table not in self.tables:
            return iter(())
        present = {row[1] for row in self._connection.execute(f"PRAGMA table_info({table})")}
        for column in columns:
            if not column.endswith("?") and column not in present:
                raise UnknownFormatError(
                    f"its table {table} has no column '{column}', so this version of the format is not "
                    "understood. Export it with another version of the profiler."
                )
        names = (column.rstrip("?") for column in columns)
        chosen = ", ".join(f'IFNULL("{name}", {default})' if name in present else default for name in names)
        return self._connection.execute(f"SELECT {chosen} FROM {table}")

    def integers(self, table: str, *columns: str) -> Ints:
        """One array a column, with -1 for a value that is absent."""
        values = chain.from_iterable(self.rows(table, *columns, default="-1"))
        return np.fromiter(values, np.int64).reshape(-1, len(columns)).T


@contextmanager
def database(path: Path) -> Iterator[Database]:
    try:
        # `immutable` takes no lock and writes no journal, so a read-only folder will do.
        with closing(
            sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro&immutable=1", uri=True)
        ) as connection:
            connection.text_factory = lambda text: text.decode(errors="replace")
            yield Database(connection)
    except sqlite3.Error as error:
        raise DamagedTraceError(
            f"its database is cut short or damaged ({error}). Export or copy it again."
        ) from None


def has_table(source: Source, table: str) -> bool:
    if not source.is_sqlite:
        return False
    _check_length(source)
    with database(source.path) as opened:
        return table in opened.tables


def _check_length(source: Source) -> None:
    """SQLite fills a last page that is cut short with zeros, and reads on."""
    page_bytes = int.from_bytes(source.head[16:18], "big")
    if not page_bytes or source.path.stat().st_size % (1 << 16 if page_bytes == 1 else page_bytes):
        raise CutShortError("its database is cut short. Export or copy it again.")


def place(columns: Ints, row: int) -> LaunchConfig:
    """One row of the CONFIG_COLUMNS; a row that is not there is an unknown place."""
    if not 0 <= row < columns.shape[1]:
        return LaunchConfig()
    device, stream, *sizes = columns[:, row].tolist()
    grid, block = (tuple(part) if min(part) >= 0 else None for part in (sizes[:3], sizes[3:]))
    return LaunchConfig(device if device >= 0 else None, stream if stream >= 0 else None, grid, block)
