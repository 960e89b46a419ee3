"""nvprof's SQLite database (`.sql`, `.nvvp`, `.nvprof`), with PyProf's markers."""

import numpy as np

from regressgate.traces.source import Source, UnknownFormatError
from regressgate.traces.timeline.database import ACTIVITY, Database, database, has_table
from regressgate.traces.timeline.events import EventTable, Markers, Role, TableBuilder, Timeline
from regressgate.traces.timeline.summary import timeline_format

_BEGINS, _ENDS = 2, 4  # a marker's flags
_KERNEL_TABLES = {"CONCURRENT_KERNEL": "name", "KERNEL": "name"}  # the second when metrics are collected
_COPY_TABLES = {"MEMCPY": "copyKind", "MEMCPY2": "copyKind", "MEMSET": "value?"}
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
    markers = Markers(detailed)
    with database(source.path) as data:
        strings = {key: str(value) for key, value in data.rows("StringTable", "_id_", "value")}
        _add_ranges(data, strings, markers)
        events = data.device_events(_KERNEL_TABLES | _COPY_TABLES, strings, markers.names, by_pid=False)
        gpus = {strings[name] for (name,) in data.rows(ACTIVITY + "DEVICE", "name?") if name in strings}
        return Timeline(
            source="nvprof",
            names=list(markers.names),
            spans=markers.spans(),
            calls=_calls(data),
            device_events=events,
            detail=markers.detail,
            config=data.configs(_KERNEL_TABLES, optional=False),
            thread_name=lambda thread: (str(thread >> 32), str(thread & _THREAD_BITS)),
            device=" + ".join(sorted(gpus)) or None,
            notes=tuple(markers.notes()),
        )


def _add_ranges(data: Database, strings: dict[int, str], markers: Markers) -> None:
    rows = list(data.rows(ACTIVITY + "MARKER", "id", "flags", "timestamp", "objectId", "name"))
    ends = {key: time for key, flags, time, _, _ in rows if flags & _ENDS}
    for key, flags, start, owner, text in rows:
        if flags & _BEGINS and key in ends:
            process, thread = (int.from_bytes(part, "little") for part in (owner[:4], owner[4:8]))
            markers.add(strings.get(text, ""), start, ends[key], process << 32 | thread)
        elif flags & _BEGINS:
            markers.unclosed += 1


def _calls(data: Database) -> EventTable:
    calls = TableBuilder()
    for table, launches in _LAUNCH_CALLS.items():
        columns = ("start", "end", "processId", "threadId", "correlationId", "cbid")
        start, end, process, thread, correlation, function = data.integers(ACTIVITY + table, *columns)
        roles = np.where(np.isin(function, launches), Role.LAUNCH, Role.API)
        threads = process << 32 | thread & _THREAD_BITS
        calls.add(start=start, end=end, thread=threads, link=correlation, role=roles)
    return calls.build()


FORMAT = timeline_format(_recognise, _load)
