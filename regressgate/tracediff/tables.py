"""What `show` and `diff` print round their op tables."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from regressgate.model.profile import EventTimes, Profile
from regressgate.model.report import Comparison, Row
from regressgate.model.work import Array
from regressgate.report import escape, units
from regressgate.report.layout import Style, text_table

_DOMAINS = {
    "cpu": "time in ops",
    "kernel": "time in kernels",
    "memory": "time in copies",
    "range": "time in ranges",
}
_SHOWN_VALUES = 8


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
