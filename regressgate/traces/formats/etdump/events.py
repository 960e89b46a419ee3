"""ExecuTorch's ETDump: the operators and delegates of each execution, and the framework's tax on them."""

import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from statistics import fmean, median
from typing import Any

from regressgate.model.profile import Domain, EventTimes, Profile
from regressgate.traces.format import UNITS, Format, View
from regressgate.traces.source import CutShortError, Source, TraceOptionError, opened
from regressgate.traces.spans import sum_ops

TAX = "framework tax"
PROGRAM_SIZE = "program size"
EXECUTE, OPERATOR, DELEGATE = "Method::execute", "OPERATOR_CALL", "DELEGATE_CALL"
NO_UNIT_NOTE = "An ETDump states no unit, so its figures are in ticks. State it with --unit."
_SHOWN_UNITS = {None: "ticks", "cycles": "cycles"}  # by the unit that the user states; times become ns
_KERNEL_PREFIX = "native_call_"


class Table:
    """A flatbuffer's table, with every offset checked. A field is known by its place in the schema, from 0.

    The `flatbuffers` package trusts lengths, lets a negative offset wrap round, and is not in every worker.
    """

    def __init__(self, data: bytes, pointer: int) -> None:
        """`pointer` is where the table's offset is stored."""
        self._data = data
        self._at: int = pointer + self._read("I", pointer)
        fields = self._at - self._read("i", self._at)
        self._offsets = self._many("H", fields + 4, min(self._read("H", fields) // 2 - 2, 16))

    def number(self, field: int, code: str, default: int = 0) -> Any:
        """`code` is the type's letter in `struct`."""
        at = self._field(field)
        return self._read(code, at) if at else default

    def table(self, field: int) -> "Table | None":
        at = self._field(field)
        return Table(self._data, at) if at else None

    def text(self, field: int) -> str | None:
        start, length = self._vector(field, 1)
        return self._data[start : start + min(length, 10_000)].decode(errors="replace") if start else None

    def numbers(self, field: int, code: str) -> tuple[Any, ...]:
        return self._many(code, *self._vector(field, struct.calcsize(code)))

    def tables(self, field: int) -> list["Table"]:
        start, length = self._vector(field, 4)
        return [Table(self._data, start + 4 * index) for index in range(length)]

    def _field(self, field: int) -> int:
        offset = self._offsets[field] if field < len(self._offsets) else 0
        return self._at + offset if offset else 0

    def _vector(self, field: int, item_bytes: int) -> tuple[int, int]:
        if not (at := self._field(field)):
            return 0, 0
        at += self._read("I", at)
        length = self._read("I", at)
        if at + 4 + length * item_bytes > len(self._data):
            raise ValueError("a list runs past the end of the file")
        return at + 4, length

    def _read(self, code: str, at: int) -> Any:
        return self._many(code, at, 1)[0]

    def _many(self, code: str, at: int, count: int) -> tuple[Any, ...]:
        if at < 0 or count < 0 or at + count * struct.calcsize(code) > len(self._data):
            raise ValueError("an offset points outside the file")
        return struct.unpack_from(f"<{count}{code}", self._data, at)


@dataclass(frozen=True)
class ProfileEvent:
    """One profile record. Times are in the target's own ticks."""

    name: str
    instruction: tuple[int, int]  # the chain, and the instruction in it
    delegated: bool  # logged by a delegate, from inside a DELEGATE_CALL
    start: int
    duration: int


def run_profiles(path: Path, unit: str = "ns", by: str = "op") -> list[Profile]:
    """One profile for each execution, in order. `unit` is what the target's clock counts: one of UNITS."""
    with opened(path) as source:
        return [_profile([run], unit, by) for run in executions(source)]


def event_times(path: Path, view: View) -> list[EventTimes]:
    """Every event of the executions that the view keeps, in the order of the first."""
    with opened(path) as source:
        runs = view.after_warmup(executions(source))
    times: defaultdict[tuple[str, tuple[int, int]], list[int]] = defaultdict(list)
    for event in chain.from_iterable(runs):
        times[event.name, event.instruction].append(event.duration * UNITS[view.unit or "ns"])
    rows = []
    for (name, (_, number)), each in times.items():
        instruction = None if name == EXECUTE else number
        rows.append(EventTimes(name, instruction, len(each), min(each), median(each), fmean(each), max(each)))
    return rows


def blocks(source: Source) -> Iterator[list[Table]]:
    """The `Event` tables of each `RunData`."""
    data = source.read()
    prefix = 4 if data[8:12] == b"ED00" else 0
    if prefix and int.from_bytes(data[:4], "little") > len(data) - 4:
        raise CutShortError("it is cut short. Copy it from the target again.")
    room = len(data) // 8  # more events than this can only be one list that is referred to many times
    for run in Table(data, prefix).tables(1):
        events = run.tables(3)
        if (room := room - len(events)) < 0:
            raise ValueError("it lists more events than it has room for")
        yield events


def executions(source: Source) -> list[list[ProfileEvent]]:
    """The events of each execution. Loading the program is a block of its own, and is left out."""
    runs = [[_event(record) for event in block if (record := event.table(0))] for block in blocks(source)]
    return [run for run in runs if any(event.name in (EXECUTE, OPERATOR, DELEGATE) for event in run)]


def with_program_size(profile: Profile, size_bytes: int) -> Profile:
    return replace(profile, figures=(*profile.figures, (PROGRAM_SIZE, "bytes", size_bytes)))


def _event(record: Table) -> ProfileEvent:
    number, label = record.number(3, "i", -1), record.text(4)
    start, end = record.number(6, "Q"), record.number(7, "Q")
    if end < start >= 1 << 32:
        raise ValueError("an event ends before it starts")
    return ProfileEvent(
        name=record.text(0) or label or f"delegate op {number}",
        instruction=(record.number(1, "i"), record.number(2, "i", -1)),
        delegated=number != -1 or bool(label),
        start=start,
        duration=end - start if end >= start else end - start + (1 << 32),  # a 32-bit counter wrapped round
    )


def _rows(run: Sequence[ProfileEvent], by: str) -> Iterator[tuple[Domain, str, float, float, float]]:
    """One execution's rows. A call's events are found by instruction: a delegate may keep its own clock."""
    instructions: defaultdict[tuple[int, int], list[ProfileEvent]] = defaultdict(list)
    for event in run:
        instructions[event.instruction].append(event)
    for (_, number), events in instructions.items():
        suffix = f" @{number}" if by == "node" else ""
        kernels = [event for event in events if event.name.startswith(_KERNEL_PREFIX) and not event.delegated]
        for event in kernels or [event for event in events if event.name == OPERATOR]:
            yield "cpu", event.name + suffix, 1, event.duration, event.duration
        calls = [event.duration for event in events if event.name == DELEGATE and not event.delegated]
        inner = [event for event in events if event.delegated]
        reported = sum(event.duration for event in inner)
        # Events that nest, or that count other ticks, add up to more than their call: they share its time.
        fitted = min(reported, sum(calls)) if calls else reported
        for event in inner:
            own = event.duration if fitted == reported else event.duration * fitted / reported
            yield "cpu", event.name + suffix, 1, own, event.duration
        if calls:
            yield "cpu", DELEGATE + suffix, len(calls), sum(calls) - fitted, sum(calls)


def _profile(runs: Sequence[Sequence[ProfileEvent]], unit: str | None, by: str) -> Profile:
    scale = UNITS[unit] if unit else 1
    ops = sum_ops(
        (domain, name, count, own * scale, total * scale)
        for run in runs
        for domain, name, count, own, total in _rows(run, by)
    )
    wholes = [[event.duration for event in run if event.name == EXECUTE] for run in runs]
    total = sum(map(sum, wholes)) * scale
    in_ops = sum(op.self_time for op in ops)
    gaps = []
    if not ops:
        gaps.append("It holds no operator events. Build the runtime with the event tracer, and run a method.")
    elif not all(wholes):
        gaps.append(f"An execution has no {EXECUTE} event, so it failed part-way. Record it again.")
    elif not total or not in_ops or any(map(_has_zeroed, runs)):
        gaps.append("Its timestamps are zeroed. Give the target a working clock (`et_pal_current_ticks`).")
    return Profile(
        "etdump",
        ops,
        unit=_SHOWN_UNITS.get(unit, "ns"),
        total=total or None,
        notes=() if unit else (NO_UNIT_NOTE,),
        gaps=tuple(gaps),
        figures=((TAX, "%", 100 * max(total - in_ops, 0) / total),) if total else (),
        iterations=len(runs) or None,
    )


def _has_zeroed(run: Sequence[ProfileEvent]) -> bool:
    """True if an event starts at 0 and its execution does not. A delegate may keep a clock of its own."""
    has_zero = any(event.start == 0 for event in run if not event.delegated)
    return has_zero and all(event.start or not event.duration for event in run if event.name == EXECUTE)


def _read(source: Source, view: View) -> Profile:
    if view.step:
        raise TraceOptionError(f"its iterations are its {EXECUTE} events. Leave out --step.")
    runs = executions(source)
    kept = view.after_warmup(runs) if view.warmup else runs
    return view.divided(_profile(kept, view.unit, view.by or "op"))


FORMAT = Format(lambda source: b"ED00" in (source.head[4:8], source.head[8:12]), _read, ("op", "node"))
