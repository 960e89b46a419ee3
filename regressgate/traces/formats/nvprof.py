"""nvprof's SQLite database (`.sql`, `.nvvp`, `.nvprof`), with PyProf's markers."""

from collections.abc import Callable
from functools import partial

import numpy as np

from regressgate.traces.source import Source, UnknownFormatError
from regressgate.traces.timeline.database import (
    ACTIVITY,
    CONFIG_COLUMNS,
    Database,
    database,
    has_table,
    place,
)
from regressgate.traces.timeline.events import (
    EventTable,
    Numbering,
    Role,
    TableBuilder,
    Timeline,
    copy_name,
    translated,
)
from regressgate.traces.timeline.kernel_names import demangle
from regressgate.traces.timeline.markers import Markers, unclosed_notes
from regressgate.traces.timeline.summary import timeline_format

_BEGINS, _ENDS = 2, 4  # a marker's flags
_KERNEL_TABLES = ("CONCURRENT_KERNEL", "KERNEL")  # the second is used when metrics are collected
# CUPTI's numbers for cudaLaunch, cudaLaunchKernel, cuLaunchKernel and their variants.
_LAUNCH_CALLS = {"RUNTIME": (13, 211, 213, 214, 269, 270), "DRIVER": (307, 442, 477, 478)}
_THREAD_BITS = 0xFFFF_FFFF  # a launch's thread id is signed and 32 bits wide; a marker's is neither


def _recognise(source: Source) -> bool:
    if source.head.lstrip().startswith(b"<?xml") and b"viper" in source.head:
        raise UnknownFormatError(
            "it is the Visual Profiler's XML, not a database. Record with `nvprof -o FILE`."
        )
    return has_table(source, "StringTable")


def _load(source: Source, detailed: bool) -> Timeline:
    names: Numbering[str] = Numbering()
    markers = Markers(names, detailed)
    with database(source.path) as data:
        strings = {key: str(value) for key, value in data.rows("StringTable", "_id_", "value")}
        spans, unclosed = _ranges(data, strings, markers)
        events = _device_events(data, strings, names)
        places = np.hstack([data.integers(ACTIVITY + table, *CONFIG_COLUMNS) for table in _KERNEL_TABLES])
        gpus = {strings[name] for (name,) in data.rows(ACTIVITY + "DEVICE", "name?") if name in strings}
        return Timeline(
            source="nvprof",
            names=list(names),
            spans=spans,
            calls=_calls(data),
            device_events=events,
            detail=markers.detail,
            config=partial(place, places),
            thread_name=lambda thread: (str(thread >> 32), str(thread & _THREAD_BITS)),
            device=" + ".join(sorted(gpus)) or None,
            notes=unclosed_notes(unclosed),
        )


def _ranges(data: Database, strings: dict[int, str], markers: Markers) -> tuple[EventTable, int]:
    rows = list(data.rows(ACTIVITY + "MARKER", "id", "flags", "timestamp", "objectId", "name"))
    ends = {key: time for key, flags, time, _, _ in rows if flags & _ENDS}
    begun = [row for row in rows if row[1] & _BEGINS]
    closed = [row for row in begun if row[0] in ends]
    for key, _, start, owner, text in closed:
        process, thread = (int.from_bytes(part, "little") for part in (owner[:4], owner[4:8]))
        markers.add(strings.get(text, ""), start, ends[key], process << 32 | thread)
    return markers.spans(), len(begun) - len(closed)


def _calls(data: Database) -> EventTable:
    calls = TableBuilder()
    for table, launches in _LAUNCH_CALLS.items():
        columns = ("start", "end", "processId", "threadId", "correlationId", "cbid")
        start, end, process, thread, correlation, function = data.integers(ACTIVITY + table, *columns)
        roles = np.where(np.isin(function, launches), Role.LAUNCH, Role.API)
        calls.add(
            start=start, end=end, thread=process << 32 | thread & _THREAD_BITS, link=correlation, role=roles
        )
    return calls.build()


def _device_events(data: Database, strings: dict[int, str], names: Numbering[str]) -> EventTable:
    def kernel(key: int) -> int:
        return names[demangle(strings.get(key, "(unnamed)"))]

    tables: list[tuple[str, Role, str, Callable[[int], int]]] = [
        *((table, Role.KERNEL, "name", kernel) for table in _KERNEL_TABLES),
        ("MEMCPY", Role.COPY, "copyKind", lambda kind: names[copy_name(kind)]),
        ("MEMCPY2", Role.COPY, "copyKind", lambda kind: names[copy_name(kind)]),
        ("MEMSET", Role.COPY, "value?", lambda _: names["Memset"]),
    ]
    events = TableBuilder()
    for table, role, column, name in tables:
        start, end, correlation, keys = data.integers(
            ACTIVITY + table, "start", "end", "correlationId", column
        )
        rows = len(events) + np.arange(len(start))
        events.add(start=start, end=end, role=role, name=translated(keys, name), link=correlation, extra=rows)
    return events.build()


FORMAT = timeline_format(_recognise, _load)
