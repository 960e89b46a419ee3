"""Shifts and slopes in a series of log times whose noise may last from one run to the next."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.special import stdtr

from regressgate.stats.estimates import Estimate

LEAST_NOISE = 0.002
SHORTEST_LEVEL = 4  # runs on each side of a shift

_PENALTY = 9.0  # lax, since every candidate is then tested by itself


def p_value(estimate: Estimate) -> float:
    """The one-sided p-value of a t-test that the estimate is above zero."""
    return float(stdtr(estimate.df, -estimate.mean / estimate.error))


def p_value_either_way(estimate: Estimate) -> float:
    """The one-sided p-value in the direction of the estimate's sign: half the two-sided one."""
    return p_value(replace(estimate, mean=abs(estimate.mean)))


def robust_deviation(values: Sequence[float] | np.ndarray) -> float:
    """The median absolute deviation, scaled to estimate the standard deviation of normal noise."""
    from scipy.stats import median_abs_deviation  # slow to import, and some importers need only a constant

    return float(median_abs_deviation(values, scale="normal"))


def without_spikes(times: np.ndarray) -> np.ndarray:
    """The times with each outlier replaced by the median of the five runs around it, which keeps steps."""
    if len(times) < 5:
        return times
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(times, 2, mode="reflect"), 5)
    usual = np.median(windows, axis=1)
    calm: np.ndarray = np.where(abs(times - usual) > 4 * _noise(times), usual, times)
    return calm


def _noise(times: np.ndarray) -> float:
    """One run's standard deviation, from successive differences, which steps and creep hardly affect."""
    return max(robust_deviation(np.diff(times)) / math.sqrt(2), LEAST_NOISE)


def change_points(times: np.ndarray, changes: Sequence[Estimate | None]) -> list[int]:
    """The runs that may start a new level, by binary segmentation. `changes` has each run's paired change."""
    if len(times) < 2:
        return []
    scaled = times / _noise(times)
    paired = np.array([change.mean / change.error if change else 0.0 for change in changes])
    cuts = []
    segments = [(0, len(times))]
    while segments:
        start, end = segments.pop()
        if end - start < 2:
            continue
        # A cut explains the scatter between its two sides, and the paired change of the run that it is at.
        gains = _between_squares(scaled[start:end]) + paired[start + 1 : end] ** 2
        if gains.max() > _PENALTY:
            cut = start + 1 + int(gains.argmax())
            cuts.append(cut)
            segments += [(start, cut), (cut, end)]
    return sorted(cuts)


def _between_squares(values: np.ndarray) -> np.ndarray:
    """The between-group sum of squares for a split before each value but the first."""
    count = len(values)
    left = np.arange(1, count)
    squares: np.ndarray = np.cumsum(values - values.mean())[:-1] ** 2 * count / (left * (count - left))
    return squares


def lasting_shifts(times: np.ndarray, cuts: list[int], smallest: float, alpha: float) -> dict[int, float]:
    """The log size of each cut that is significant in the times alone, by backward elimination."""
    cuts = list(cuts)
    while cuts:
        shifts = level_shifts(times, cuts)
        lengths = pairwise(np.diff([0, *cuts, len(times)]))
        weak = [
            (abs(shift.mean) / shift.error, at)
            for at, shift, sides in zip(cuts, shifts, lengths, strict=True)
            if min(sides) < SHORTEST_LEVEL
            or abs(shift.change) < smallest
            or p_value_either_way(shift) >= alpha
        ]
        if weak:
            cuts.remove(min(weak)[1])
        elif _is_slope(times, cuts):
            break
        else:
            return {at: shift.mean for at, shift in zip(cuts, shifts, strict=True)}
    return {}


def level_shifts(times: np.ndarray, cuts: list[int]) -> list[Estimate]:
    """The difference between the mean times after and before each cut."""
    levels = np.split(times, cuts)
    variance, df = _lasting_variance(_off_level(times, cuts), len(levels) + len(cuts))
    return [
        Estimate(float(new.mean() - old.mean()), math.sqrt(variance * (1 / len(old) + 1 / len(new))), df)
        for old, new in pairwise(levels)
    ]


def rise(times: np.ndarray) -> Estimate:
    """How far the least-squares line through the times rises from the first run to the last."""
    along, size, residuals = _fit_line(times)
    variance, df = _lasting_variance(residuals, 2)
    return Estimate(size, math.sqrt(variance / float(along @ along)), df)


def _off_level(times: np.ndarray, cuts: list[int]) -> np.ndarray:
    return np.concatenate([level - level.mean() for level in np.split(times, cuts)])


def _fit_line(times: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
    along = np.linspace(-0.5, 0.5, len(times))
    size = float(along @ times / (along @ along))
    return along, size, times - times.mean() - size * along


def _lasting_variance(residuals: np.ndarray, fitted: int) -> tuple[float, float]:
    """The residuals' variance and its degrees of freedom, corrected for their lag-1 autocorrelation."""
    count = len(residuals)
    squares = max(float(residuals @ residuals), LEAST_NOISE**2 * count)
    memory = max(float(residuals[1:] @ residuals[:-1]) / squares, 0.0)
    memory = min(memory + (1 + 3 * memory) * fitted / count, 0.95)  # each fitted figure hides some of it
    inflation = (1 + memory) / (1 - memory)
    df = max(count - fitted, 1)
    return squares / df * inflation, max(df / inflation, 2)


def _is_slope(times: np.ndarray, cuts: list[int]) -> bool:
    """True if a straight line fits better than steps, with a BIC penalty for each extra step."""
    stairs, line = _off_level(times, cuts), _fit_line(times)[2]
    allowance = 2 * math.log(len(times)) * (len(cuts) - 1) / len(times)
    return float(line @ line) < float(stairs @ stairs) * (1 + allowance)
