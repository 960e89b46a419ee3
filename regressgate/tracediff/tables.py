"""The tables of `show` and `diff` beside their op tables: the overview, events, outputs and kernels."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace

from regressgate.model.kernel import UNATTRIBUTED, Kernel
from regressgate.model.profile import EventTimes, Profile
from regressgate.model.report import Comparison, Row
from regressgate.model.work import Array
from regressgate.report import escape, units
from regressgate.report.tables import Style, csv_table, text_table

_DOMAINS = {
    "cpu": "time in ops",
    "kernel": "time in kernels",
    "memory": "time in copies",
    "range": "time in ranges",
}
_SHOWN_VALUES = 8

_NAMED = ("op", "range", "module", "layer", "arguments")  # users' text, in columns that may be empty


def overview_table(profile: Profile, style: Style, link: str | None = None) -> str:
    """The figures of the whole."""
    words = escape.prose if style == "markdown" else escape.line
    rows = [[words(name), words(value)] for name, value in _overview(profile)]
    if link:
        is_plain = (
            link.startswith(("https://", "http://")) and link.isprintable() and not set(link) & set(" <>|")
        )
        rows.append(["link", f"<{link}>" if style == "markdown" and is_plain else words(link)])
    return text_table(["source", words(profile.source)], rows, style, left=(0, 1))


def event_table(events: Sequence[EventTimes], unit: str, style: Style) -> str:
    quote = escape.code if style == "markdown" else escape.line
    rows = [
        [
            quote(escape.clip(event.name, 64)),
            units.count(event.instruction),
            units.count(event.count),
            *(units.quantity(time, unit) for time in (event.min, event.median, event.mean, event.max)),
        ]
        for event in events
    ]
    return text_table(["event", "instruction", "count", "min", "median", "mean", "max"], rows, style)


def output_table(outputs: Sequence[Array], style: Style) -> str:
    rows = []
    for index, output in enumerate(outputs):
        shown = [f"{value:.6g}" if isinstance(value, float) else str(value) for value in output.values]
        shown[_SHOWN_VALUES:] = ["..."] if len(shown) > _SHOWN_VALUES else []
        rows.append(
            [str(index), output.dtype, "x".join(map(str, output.shape)) or "scalar", ", ".join(shown)]
        )
    return text_table(["output", "dtype", "shape", "values"], rows, style, left=range(4))


def largest_changes(comparison: Comparison, rows: int | None) -> Comparison:
    """With only the ops that matter most, slower or faster, in their own order."""

    wholes: defaultdict[str | None, float] = defaultdict(float)
    for row in comparison.ops:
        wholes[row.domain] += max(row.base or 0, row.head or 0)
    least = (comparison.total and comparison.total.base) or 1

    def weight(row: Row) -> tuple[bool, float]:
        """Against its own domain, so that long ranges do not crowd out the kernels."""
        share = abs((row.head or 0) - (row.base or 0)) / max(wholes[row.domain], least)
        return row.verdict in ("regressed", "inconclusive"), share

    kept = set(map(id, sorted(comparison.ops, key=weight, reverse=True)[:rows]))
    return replace(comparison, ops=tuple(row for row in comparison.ops if id(row) in kept))


def _overview(profile: Profile) -> Iterator[tuple[str, str]]:
    if profile.device:
        yield "device", profile.device
    if (profile.iterations or 1) > 1:
        yield "iterations", units.count(profile.iterations)
    if profile.total is not None:
        yield "total", units.quantity(profile.total, profile.unit)
    present = [domain for domain in _DOMAINS if any(op.domain == domain for op in profile.ops)]
    for domain in present:
        ops = [op for op in profile.ops if op.domain == domain]
        time, calls = sum(op.self_time for op in ops), sum(op.count for op in ops)
        yield _DOMAINS[domain], f"{units.quantity(time, profile.unit)} in {units.quantity(calls, 'calls')}"
        if present == ["cpu"] and profile.total and profile.total > time:
            yield "the rest", units.quantity(profile.total - time, profile.unit)
    for name, unit, value in profile.figures:
        yield name, units.quantity(value, unit)


def kernel_table(kernels: Sequence[Kernel], style: Style = "table") -> str:
    """CSV has every field. The other styles leave out whole names, call traces and empty columns."""
    if style == "csv":
        headers = [field.name for field in fields(Kernel)]
        return csv_table(headers, ([_flat(getattr(kernel, name)) for name in headers] for kernel in kernels))
    quote = escape.code if style == "markdown" else escape.line
    short = _distinct_short_names(kernels)
    columns: dict[str, list[object]] = {
        "kernel": [quote(escape.clip(short[kernel.name], 64)) for kernel in kernels],
        "start": [units.quantity(kernel.start_ns, "ns") for kernel in kernels],
        "duration": [units.quantity(kernel.duration_ns, "ns") for kernel in kernels],
        **{
            name: [_flat(getattr(k, name)) for k in kernels] for name in ("device", "stream", "grid", "block")
        },
        "thread": [k.thread and quote(f"{k.process}/{k.thread}") for k in kernels],
        "launch": [None if k.launch_ns is None else units.quantity(k.launch_ns, "ns") for k in kernels],
        "seq": [kernel.sequence for kernel in kernels],
        "direction": [kernel.direction for kernel in kernels],
        **{
            name: [(text := getattr(k, name)) and quote(escape.clip(text, 64)) for k in kernels]
            for name in _NAMED
        },
    }
    columns["op"] = [op or UNATTRIBUTED for op in columns["op"]]
    filled = {name: cells for name, cells in columns.items() if any(cell is not None for cell in cells)}
    rows = [
        [units.MISSING if cell is None else str(cell) for cell in row]
        for row in zip(*filled.values(), strict=True)
    ]
    left = [at for at, name in enumerate(filled) if name in ("kernel", "direction", *_NAMED)]
    return text_table(list(filled), rows, style, left)


def _distinct_short_names(kernels: Sequence[Kernel]) -> dict[str, str]:
    """Different kernels that share a short name are numbered."""
    namesakes: dict[str, list[str]] = {}
    for name, short in {kernel.name: kernel.short_name for kernel in kernels}.items():
        namesakes.setdefault(short, []).append(name)
    return {
        name: short if len(names) == 1 else f"{short} ({number})"
        for short, names in namesakes.items()
        for number, name in enumerate(names, 1)
    }


def _flat(value: str | int | tuple[object, ...] | None) -> str | int | None:
    if not isinstance(value, tuple):
        return value
    return ("x" if value and isinstance(value[0], int) else " > ").join(map(str, value))
