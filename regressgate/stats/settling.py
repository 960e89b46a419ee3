"""Where a run of calls has reached the level at which it stays."""

import math
from collections.abc import Sequence
from statistics import fmean, median

_FEWEST_BEFORE, _FEWEST_AFTER = 4, 12
_CLEAR = 3.5  # standard errors
_ERROR_OF_A_MEDIAN = 1.25 * 1.48  # of one value, in median absolute deviations


def steps_to_settle(logs: Sequence[float], least: float) -> int:
    """How many values precede the last level. A shift counts if it is over `least`; single spikes do not."""
    settled = 0
    while shift := _clearest_shift(logs[settled:], least):
        settled += shift
    return settled + _FEWEST_BEFORE if settled else 0  # so few values of the old level cannot be seen


def _clearest_shift(values: Sequence[float], least: float) -> int:
    def deviations(at: int) -> list[float]:
        before, after = median(values[:at]), median(values[at:])
        return [abs(value - (before if index < at else after)) for index, value in enumerate(values)]

    places = range(_FEWEST_BEFORE, len(values) - _FEWEST_AFTER + 1)
    at = min(places, key=lambda at: fmean(deviations(at)), default=0)
    if not at:
        return 0
    error = _ERROR_OF_A_MEDIAN * median(deviations(at)) * math.sqrt(1 / at + 1 / (len(values) - at))
    return at if abs(median(values[:at]) - median(values[at:])) > max(least, _CLEAR * error) else 0
