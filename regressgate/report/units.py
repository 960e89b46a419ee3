"""Numbers scaled to be read."""

from collections.abc import Sequence

MISSING = "-"

_SCALES = {
    "ns": ((1, "ns"), (1e3, "us"), (1e6, "ms"), (1e9, "s")),
    "bytes": ((1, "B"), (2**10, "KiB"), (2**20, "MiB"), (2**30, "GiB"), (2**40, "TiB")),
    "flops": ((1, "FLOP"), (1e3, "kFLOP"), (1e6, "MFLOP"), (1e9, "GFLOP"), (1e12, "TFLOP")),
}
_PREFIXES = ((1e6, "M"), (1e9, "G"), (1e12, "T"))


def quantity(value: float | None, unit: str, *, signed: bool = False) -> str:
    """Such as `1.25 ms`, `3.00 MiB` or `28 calls`."""
    if value is None:
        return MISSING
    sign = "-" * (value < 0) + "+" * (signed and value > 0)
    size = abs(value)
    if unit in _SCALES:
        factor, name = _scale(size, _SCALES[unit])
        whole = factor == 1 and size == int(size)
        return f"{sign}{f'{size:.0f}' if whole else _three_digits(size / factor)} {name}"
    if unit == "%":
        return f"{sign}{size:.1f}{' points' if signed else '%'}"
    if size >= 1e6:
        factor, name = _scale(size, _PREFIXES)
        return f"{sign}{_three_digits(size / factor)}{name} {unit}"
    if unit in ("calls", "elements", "cycles", "ticks"):
        return f"{sign}{count(size)} {unit.removesuffix('s') if size == 1 else unit}"
    return f"{sign}{f'{size:.4g}' if size < 1000 else count(size)} {unit}".rstrip()


def count(value: float | None) -> str:
    """A number of calls, which is a fraction only when it was divided by iterations."""
    if value is None:
        return MISSING
    if 0 < abs(value) < 0.01:
        return f"{value:.1g}"
    return f"{value:,.2f}".rstrip("0").rstrip(".")


def percent(fraction: float | None, *, signed: bool = False) -> str:
    """`+15.0%` for a change; without `signed`, `5%` for a setting or a share."""
    if fraction is None:
        return MISSING
    if signed and fraction >= 1000:  # as from next to nothing; the digits would tell no more
        return "over +100,000%"
    points = round(fraction * 100, 1) + 0.0  # adding zero turns -0.0 into 0.0
    text = f"{points:{'+' if signed and points else ''},.{0 if abs(points) >= 100 else 1}f}"
    return f"{text if signed else text.removesuffix('.0')}%"


def interval(bounds: tuple[float, float] | None) -> str:
    return " to ".join(percent(bound, signed=True) for bound in bounds) if bounds else MISSING


def confidence(level: float) -> str:
    """Up to its first digit after the nines, and rounded down, so that it never reads as certainty."""
    digits = f"{min(max(level, 0.0), 0.999999):.9f}"[2:]
    kept = max(len(digits) - len(digits.lstrip("9")) + 1, 2)
    return f"{float(f'0.{digits[:kept]}') * 100:g}%"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def _scale(size: float, scales: tuple[tuple[float, str], ...]) -> tuple[float, str]:
    """The smallest unit in which the number has three digits after rounding."""
    return next((scale for scale in scales if size / scale[0] < 999.5), scales[-1])


def _three_digits(size: float) -> str:
    return f"{size:,.{(size < 9.995) + (size < 99.95)}f}"
