"""A workload's table as JSON. The page builds it when it is opened: 100,000 rows would stall a browser."""

import msgspec

from regressgate.model.acceptance import TOTAL
from regressgate.model.report import Comparison, Row
from regressgate.report import escape, units

_EXACT = ("calls", "elements", "flops")
_VERDICT_RANK = {"regressed": 5, "inconclusive": 4, "improved": 3, "pass": 2, None: 1, "ignored": 0}


def visible(text: str) -> str:
    """With control characters and direction overrides spelt out."""
    return text if text.isprintable() else escape.lines(text)


def table_json(comparison: Comparison) -> str:
    """Safe inside a script element. A row is its verdict, its cells, and a key to sort by for each number."""
    mixed = len({row.domain for row in comparison.ops if row.domain}) > 1
    unit = next((row.unit for row in comparison.ops if row.metric == "time"), None)
    total = [(TOTAL, comparison.total)] if comparison.total else []
    sums = [*total, *((row.name, row) for row in (*comparison.groups, *comparison.figures))]
    table = {
        "ops": [_record(_op_name(row, mixed), row, unit) for row in comparison.ops],
        "sums": [_record(name, row, unit) for name, row in sums],
    }
    return msgspec.json.encode(table).decode().replace("<", "\\u003c")


def _op_name(row: Row, mixed: bool) -> str:
    domain = f" [{row.domain}]" if mixed and row.domain not in (None, "cpu") else ""
    return row.name + domain + ("" if row.presence == "both" else f" ({row.presence})")


def _record(name: str, row: Row, usual_unit: str | None) -> tuple[str, list[str], list[float | None]]:
    unit = visible(escape.clip(row.unit, 20))
    known = [side is not None for side in (row.base, row.head)]
    has_difference = all(known) or (any(known) and row.presence != "both")
    difference = (row.head or 0) - (row.base or 0) if has_difference else None
    exact = row.metric in _EXACT and row.change is not None and not row.interval
    verdict = row.verdict or (f"in {visible(escape.clip(row.judged_in, 32))}" if row.judged_in else "")
    cells = [
        visible(name),
        f"{verdict} (memory)".lstrip() if row.metric == "memory" else verdict,
        units.quantity(difference, unit, signed=True),
        units.percent(row.change, signed=True),
        "exact" if exact else units.interval(row.interval),
        units.count(row.base_count),
        units.count(row.head_count),
        units.quantity(row.base, unit),
        units.quantity(row.head, unit),
        units.percent(row.threshold),
    ]
    # Calls and bytes cannot be ranked among times. With no key they sort last.
    sizes = (difference, row.base, row.head) if row.unit == (usual_unit or row.unit) else (None, None, None)
    low = row.interval[0] if row.interval else None
    keys = [sizes[0], row.change, low, row.base_count, row.head_count, *sizes[1:], row.threshold]
    return row.verdict or "", cells, [_VERDICT_RANK[row.verdict], *map(_short, keys)]


def _short(number: float | None) -> float | None:
    if number is None:
        return None
    return round(number) if 100 <= abs(number) < 1e15 else round(number, 5)
