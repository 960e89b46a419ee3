"""The kernels of a trace, one by one."""

from collections.abc import Sequence
from dataclasses import fields

from regressgate.model.kernel import UNATTRIBUTED, Kernel
from regressgate.report import escape, units
from regressgate.report.layout import Style, csv_table, text_table

_NAMED = ("op", "range", "module", "layer", "arguments")  # users' text, in columns that may be empty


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
