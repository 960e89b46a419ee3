"""Nsight Systems' JSON export: a table of strings on the first line, then one event a line."""

import json
import re
from typing import Any

import msgspec
import numpy as np

from regressgate.model.kernel import GRAPH
from regressgate.traces.formats.nsys.database import PUSH_POP, START_END, empty_capture, link, thread_name
from regressgate.traces.source import DamagedTraceError, Source
from regressgate.traces.timeline.events import (
    EventTable,
    LaunchConfig,
    Numbering,
    Role,
    TableBuilder,
    Timeline,
    call_role,
    copy_name,
)
from regressgate.traces.timeline.kernel_names import demangle
from regressgate.traces.timeline.markers import Markers, unclosed_notes
from regressgate.traces.timeline.summary import timeline_format

_START = re.compile(rb'\{("type":"String","id"|"data":\["|"Type":\d+,"\w+Event")')
_WANTED = re.compile(rb'"(NvtxEvent|CudaEvent|TraceProcessEvent|DiagnosticEvent)"|"data"|"String"')


class _JsonExportReader:
    def __init__(self, detailed: bool) -> None:
        self._strings: dict[int, str] = {}
        self._names: Numbering[str] = Numbering()
        self._configs: Numbering[LaunchConfig] = Numbering()
        self._markers = Markers(self._names, detailed)
        self._calls: list[int] = []
        self._device_events: list[int] = []
        self._diagnostics: list[str] = []
        self._unclosed = 0

    def read(self, source: Source) -> Timeline:
        for number, line in enumerate(source.lines(), 1):
            if _WANTED.search(line, 0, 60) or line.strip()[-1:] not in (b"}", b""):
                self._add(_record(line, number))
        spans, configs = self._markers.spans(), list(self._configs)
        return Timeline(
            source="nsys-json",
            names=list(self._names),
            spans=spans,
            calls=_events(self._calls),
            device_events=_events(self._device_events),
            detail=self._markers.detail,
            config=configs.__getitem__,
            thread_name=thread_name,
            notes=unclosed_notes(self._unclosed),
            gaps=() if len(spans) or self._device_events else (empty_capture(self._diagnostics),),
        )

    def _add(self, record: dict[str, Any]) -> None:
        if event := record.get("NvtxEvent"):
            self._add_range(event)
        elif event := record.get("CudaEvent"):
            self._add_device_event(event)
        elif (event := record.get("TraceProcessEvent")) and "correlationId" in event:
            role = call_role(self._text(event.get("name", "")))
            self._calls += (*_timing(event), int(event["globalTid"]), role, 0, 0)
        elif event := record.get("DiagnosticEvent"):
            self._diagnostics.append(event.get("Text", ""))
        elif record.get("type") == "String":
            self._strings[int(record["id"])] = str(record["value"])
        elif "data" in record and not self._strings:  # later lines use the same key for other tables
            self._strings = dict(enumerate(map(str, record["data"])))

    def _add_range(self, event: dict[str, Any]) -> None:
        if event["Type"] not in (PUSH_POP, START_END):
            return
        if "EndTimestamp" not in event:
            self._unclosed += 1
            return
        text = event.get("Text") or (self._strings[int(event["TextId"])] if "TextId" in event else "")
        start, end, thread = (int(event.get(key, 0)) for key in ("Timestamp", "EndTimestamp", "GlobalTid"))
        self._markers.add(text, start, end, thread, loose=event["Type"] == START_END)

    def _add_device_event(self, event: dict[str, Any]) -> None:
        kernel = event.get("kernel", {})
        if kernel:
            role, name = Role.KERNEL, demangle(self._text(kernel["demangledName"]))
        elif "memcpy" in event:
            role, name = Role.COPY, copy_name(int(event["memcpy"].get("copyKind", 0)))
        elif "memset" in event:
            role, name = Role.COPY, "Memset"
        elif any(key.lower().startswith("graph") and isinstance(event[key], dict) for key in event):
            role, name = Role.GRAPH, GRAPH
        else:
            return
        grid, block = (
            tuple(int(kernel[size + axis]) for axis in "XYZ") if f"{size}X" in kernel else None
            for size in ("grid", "block")
        )
        config = self._configs[
            LaunchConfig(int(event.get("deviceId", 0)), int(event.get("streamId", 0)), grid, block)
        ]
        self._device_events += (*_timing(event), int(event["globalPid"]), role, self._names[name], config)

    def _text(self, key: object) -> str:
        return self._strings[int(str(key))] if str(key).isdecimal() else str(key)


def _record(line: bytes, number: int) -> Any:
    try:
        return msgspec.json.decode(line)
    except (msgspec.DecodeError, UnicodeError):
        try:  # slower, but it takes the bytes that nsys copies from the program's environment and output
            return json.loads(line.decode(errors="replace"), strict=False)
        except ValueError:
            raise DamagedTraceError(f"line {number} is cut short or damaged. Export it again.") from None


def _timing(event: dict[str, Any]) -> tuple[int, int, int]:
    return int(event.get("startNs", 0)), int(event.get("endNs", 0)), int(event.get("correlationId", -1))


def _events(flat: list[int]) -> EventTable:
    start, end, correlation, owner, role, name, extra = np.array(flat, np.int64).reshape(-1, 7).T
    events = TableBuilder()
    events.add(
        start=start, end=end, thread=owner, link=link(owner, correlation), role=role, name=name, extra=extra
    )
    return events.build()


FORMAT = timeline_format(
    lambda source: bool(_START.match(source.head)),
    lambda source, detailed: _JsonExportReader(detailed).read(source),
)
