"""Nsight Systems: its SQLite export, and its own report by way of `nsys export`."""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from regressgate.model.kernel import GRAPH
from regressgate.model.profile import Profile
from regressgate.traces.source import (
    DamagedTraceError,
    Source,
    TraceLimitError,
    UnreadableTraceError,
    opened,
)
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
    Ints,
    Numbering,
    Role,
    TableBuilder,
    Timeline,
    call_role,
    copy_name,
    translated,
)
from regressgate.traces.timeline.kernel_names import demangle
from regressgate.traces.timeline.markers import Markers, unclosed_notes
from regressgate.traces.timeline.summary import TimelineSums, timeline_format

PUSH_POP, START_END = 59, 60  # the types of NVTX event that are ranges
NEWEST_SCHEMA = (3, 25)
_REPORT_MAGIC = b"NVIDIA Tegra Profiler Report"
_EXPORT_SECONDS = 1800


def range_profiles(path: Path, pattern: str) -> list[Profile]:
    """One profile for each NVTX range whose name fits the pattern, from an export or a report, in order.

    Each holds what any thread of any process started during the range, with the kernels launched then, and
    has the range's duration as its total. ONNX Runtime's ranges are named by op type.
    """
    with opened(path) as source:
        load = _load if source.is_sqlite else _load_report
        return TimelineSums(load(source, False), op_types=True).each_step(pattern)


def link(global_id: Ints, correlation: Ints) -> Ints:
    """A correlation id is unique only within its process."""
    return np.where(correlation < 0, -1, (global_id >> 24 & 0x7FFF_FFFF) << 32 | correlation & 0xFFFF_FFFF)


def thread_name(global_thread: int) -> tuple[str, str]:
    return str(global_thread >> 24 & 0xFF_FFFF), str(global_thread & 0xFF_FFFF)


def empty_capture(diagnostics: Iterable[str]) -> str:
    """The gap of a capture that holds nothing, with nsys's own word on why."""
    lines = (
        text.splitlines()[0] for text in diagnostics if text.startswith(("No CUDA", "No NVTX", "CUDA prof"))
    )
    said = " ".join(dict.fromkeys(lines))
    return "The capture holds no CUDA kernel and no NVTX range. Record it again with `-t cuda,nvtx`." + (
        f" nsys logged: {said[:400]}" if said else ""
    )


def _load(source: Source, detailed: bool) -> Timeline:
    names: Numbering[str] = Numbering()
    markers = Markers(names, detailed)
    with database(source.path) as data:
        strings = {key: str(value) for key, value in data.rows("StringIds", "id", "value")}
        spans, unclosed = _ranges(data, strings, markers)
        calls = _calls(data, strings)
        events = _device_events(data, strings, names)
        places = [
            data.integers(ACTIVITY + table, *(f"{column}?" for column in CONFIG_COLUMNS))
            for table in ("KERNEL", "GRAPH_TRACE")
            if detailed
        ]
        gpus = sorted({str(name) for (name,) in data.rows("TARGET_INFO_GPU", "name?") if name})
        diagnostics = (str(text) for (text,) in data.rows("DIAGNOSTIC_EVENT", "text?"))
        is_empty = not len(spans) and not len(events) and not calls.having(Role.LAUNCH).any()
        return Timeline(
            source="nsys-sqlite",
            names=list(names),
            spans=spans,
            calls=calls,
            device_events=events,
            detail=markers.detail,
            config=partial(place, np.hstack(places or [np.zeros((0, 0), np.int64)])),
            thread_name=thread_name,
            device=" + ".join(gpus) or None,
            notes=(*_schema_notes(data), *unclosed_notes(unclosed)),
            gaps=(empty_capture(diagnostics),) if is_empty else (),
        )


def _ranges(data: Database, strings: dict[int, str], markers: Markers) -> tuple[EventTable, int]:
    unclosed = 0
    columns = ("start", "end", "eventType", "globalTid", "text?", "textId?")
    for start, end, kind, thread, text, text_id in data.rows("NVTX_EVENTS", *columns):
        if kind in (PUSH_POP, START_END) and end is None:
            unclosed += 1
        elif kind in (PUSH_POP, START_END):
            markers.add(text or strings.get(text_id, ""), start, end, thread or 0, loose=kind == START_END)
    return markers.spans(), unclosed


def _calls(data: Database, strings: dict[int, str]) -> EventTable:
    columns = ("start", "end", "globalTid", "correlationId", "nameId")
    start, end, thread, correlation, name = data.integers(ACTIVITY + "RUNTIME", *columns)
    calls = TableBuilder()
    roles = translated(name, lambda key: call_role(strings.get(key, "")))
    calls.add(start=start, end=end, thread=thread, link=link(thread, correlation), role=roles)
    return calls.build()


def _device_events(data: Database, strings: dict[int, str], names: Numbering[str]) -> EventTable:
    tables: list[tuple[str, Role, str, Callable[[int], int]]] = [
        ("KERNEL", Role.KERNEL, "demangledName", lambda key: names[demangle(strings.get(key, "(unnamed)"))]),
        ("GRAPH_TRACE", Role.GRAPH, "graphId?", lambda _: names[GRAPH]),  # ids differ from run to run
        ("MEMCPY", Role.COPY, "copyKind?", lambda kind: names[copy_name(kind)]),
        ("MEMSET", Role.COPY, "memKind?", lambda _: names["Memset"]),
    ]
    events = TableBuilder()
    for table, role, column, name in tables:
        columns = ("start", "end", "correlationId", "globalPid", column)
        start, end, correlation, process, keys = data.integers(ACTIVITY + table, *columns)
        links, rows = link(process, correlation), len(events) + np.arange(len(start))
        events.add(start=start, end=end, role=role, name=translated(keys, name), link=links, extra=rows)
    return events.build()


def _schema_notes(data: Database) -> Iterator[str]:
    for table in ("META_DATA_EXPORT", "EXPORT_META_DATA"):
        version = str(dict(data.rows(table, "name?", "value?")).get("EXPORT_SCHEMA_VERSION", "2.0"))
        numbers = tuple(int(part) for part in version.split(".")[:2] if part.isdecimal())
        if not (2,) <= numbers <= NEWEST_SCHEMA:
            yield (
                f"Its schema version {version[:20]} is unknown; the newest known is "
                f"{'.'.join(map(str, NEWEST_SCHEMA))}. Check the figures against `nsys stats`."
            )


def _load_report(source: Source, detailed: bool) -> Timeline:
    program = shutil.which(os.environ.get("REGRESSGATE_NSYS") or "nsys")
    if program is None:
        raise UnreadableTraceError(
            "only nsys can read its own report, and nsys was not found. Put it on PATH, name it in "
            "REGRESSGATE_NSYS, or run `nsys export -t sqlite` where it is installed."
        )
    export = source.scratch / "export.sqlite"
    report = source.unpacked("report.nsys-rep")  # nsys goes by the extension, and may write beside the file
    command = [program, "export", "-t", "sqlite", "-o", str(export), str(report)]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_EXPORT_SECONDS)
    except subprocess.TimeoutExpired:
        raise TraceLimitError(
            "`nsys export` did not finish in time. Run it yourself, and name the result."
        ) from None
    if done.returncode or not export.exists():
        said = " ".join((done.stderr or done.stdout).decode(errors="replace").split())[-300:]
        raise DamagedTraceError(
            f"`nsys export` failed, so it is cut short, damaged or from a newer nsys: {said}"
        )
    return replace(_load(replace(source, path=export), detailed), source="nsys-rep")


SQLITE_FORMAT = timeline_format(lambda source: has_table(source, "StringIds"), _load)
REPORT_FORMAT = timeline_format(lambda source: source.head.startswith(_REPORT_MAGIC), _load_report)
