"""The tables of `show` and `diff` beside their op tables: the overview, events, outputs and kernels."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, replace

from regressgate.model.kernel import UNATTRIBUTED, Kernel
from regressgate.model.profile import EventTimes, Profile
from regressgate.model.report import Comparison, Row
from regressgate.model.work import Array
from regressgate.report import escape, units
from regressgate.report.tables import Style, csv_table, escapers, text_table

_DOMAINS = {
    "cpu": "time in ops",
    "kernel": "time in kernels",
    "memory": "time in copies",
    "range": "time in ranges",
}
_SHOWN_VALUES = 8

_NAMED = ("op", "range", "module", "layer", "arguments")  # users' text, in columns that may be empty


def overview_table(profile: Profile, style: Style, link: str | None = None) -> str:
    """A table of the whole capture's figures."""
    _, words = escapers(style)
    rows = [[words(name), words(value)] for name, value in _overview(profile)]
    if link:
        is_plain = link.startswith(("https://", "http://")) and link.isprintable()
        is_plain &= set(link).isdisjoint(" <>|")
        rows.append(["link", f"<{link}>" if style == "markdown" and is_plain else words(link)])
    return text_table(["source", words(profile.source)], rows, style, left=(0, 1))


def event_table(events: Sequence[EventTimes], unit: str, style: Style) -> str:
    quote, _ = escapers(style)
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
        if len(shown) > _SHOWN_VALUES:
            shown[_SHOWN_VALUES:] = ["..."]
        shape = "x".join(map(str, output.shape)) or "scalar"
        rows.append([str(index), output.dtype, shape, ", ".join(shown)])
    return text_table(["output", "dtype", "shape", "values"], rows, style, left=range(4))


def largest_changes(comparison: Comparison, rows: int | None) -> Comparison:
    """The comparison with only the ops that matter most, slower or faster, in their own order."""
    wholes: defaultdict[str | None, float] = defaultdict(float)
    for row in comparison.ops:
        wholes[row.domain] += max(row.base or 0, row.head or 0)
    least = (comparison.total and comparison.total.base) or 1

    def weight(row: Row) -> tuple[bool, float]:
        """A row's rank. Its change is a share of its own domain, so long ranges do not crowd out kernels."""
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
    """A row for each kernel. Only CSV has whole names, call traces and empty columns."""
    if style == "csv":
        headers = [field.name for field in fields(Kernel)]
        return csv_table(headers, ([_flat(getattr(kernel, name)) for name in headers] for kernel in kernels))
    quote, _ = escapers(style)
    short = _distinct_short_names(kernels)
    rows = [_kernel_cells(kernel, short[kernel.name], quote) for kernel in kernels]
    filled = [name for name in rows[0] if any(row[name] is not None for row in rows)] if rows else []
    cells = [[units.MISSING if row[name] is None else str(row[name]) for name in filled] for row in rows]
    left = [at for at, name in enumerate(filled) if name in ("kernel", "direction", *_NAMED)]
    return text_table(filled, cells, style, left)


def _kernel_cells(kernel: Kernel, short_name: str, quote: Callable[[str], str]) -> dict[str, object]:
    named = {name: (text := getattr(kernel, name)) and quote(escape.clip(text, 64)) for name in _NAMED}
    return {
        "kernel": quote(escape.clip(short_name, 64)),
        "start": units.quantity(kernel.start_ns, "ns"),
        "duration": units.quantity(kernel.duration_ns, "ns"),
        **{name: _flat(getattr(kernel, name)) for name in ("device", "stream", "grid", "block")},
        "thread": kernel.thread and quote(f"{kernel.process}/{kernel.thread}"),
        "launch": None if kernel.launch_ns is None else units.quantity(kernel.launch_ns, "ns"),
        "seq": kernel.sequence,
        "direction": kernel.direction,
        **(named | {"op": named["op"] or UNATTRIBUTED}),
    }


def _distinct_short_names(kernels: Sequence[Kernel]) -> dict[str, str]:
    """The short name of each kernel, numbered where several share one."""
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
