"""Percentages and durations as people type them, in files and in flags alike."""

import re

from regressgate.model.errors import RegressgateError

_NUMBER = r"\+?(\d+\.?\d*(?:e[-+]?\d{1,2})?|\.\d+)"
_SECONDS = {"ms": 1e-3, "s": 1.0, "sec": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0}

PERCENT_PATTERN = rf"^{_NUMBER}\s*%$"
DURATION_PATTERN = rf"^{_NUMBER}\s*({'|'.join(_SECONDS)})?$"


def parse_percent(text: str) -> float:
    """`5%` or `5 %` as the fraction 0.05."""
    match = re.fullmatch(rf"{_NUMBER}\s*(%?)", text.strip(), re.IGNORECASE)
    if not match or len(match[1]) > 30:
        raise RegressgateError(f"'{text}' is not a percentage of zero or more. Write it like 5%.")
    number = float(match[1])
    if not match[2]:
        meant = number * 100 if number < 1 else number
        raise RegressgateError(
            f"'{text}' is ambiguous: it could be a fraction or a percentage. Write it like {meant:g}%."
        )
    return number / 100


def flag_percent(flag: str, text: str) -> float:
    try:
        return parse_percent(text)
    except RegressgateError as error:
        raise RegressgateError(f"{flag}: {error}") from None


def parse_duration(text: str) -> float:
    """`30s`, `500 ms`, `2m` or a bare number of seconds, as seconds."""
    match = re.fullmatch(DURATION_PATTERN, text.strip().lower())
    if not match or len(match[1]) > 30 or float(match[1]) == 0:
        raise RegressgateError(f"'{text}' is not a time above zero. Write it like 30s, 500ms or 2m.")
    return float(match[1]) * _SECONDS[match[2] or "s"]
