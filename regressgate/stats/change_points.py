"""Shifts and slopes in a series of log times whose noise may last from one run to the next."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from statistics import median

import numpy as np
import ruptures
from scipy.special import stdtr

from regressgate.stats.estimates import Estimate

LEAST_NOISE = 0.002
SHORTEST_LEVEL = 4  # runs on each side of a shift

_PENALTY = 9.0  # lax, since every candidate is then tested by itself
_MAD_TO_SD = 1.4826


def p_value(estimate: Estimate) -> float:
    """Of an estimate this far above zero when nothing changed."""
    return float(stdtr(estimate.df, -estimate.mean / estimate.error))


def p_value_either_way(estimate: Estimate) -> float:
    """One tail still: that on the estimate's own side."""
    return p_value(replace(estimate, mean=abs(estimate.mean)))


def robust_deviation(values: Sequence[float]) -> float:
    middle = median(values)
    return _MAD_TO_SD * median(abs(value - middle) for value in values)


def without_spikes(times: np.ndarray) -> np.ndarray:
    """One or two runs on a bad day give way to the median of five. That leaves the edge of a step alone."""
    if len(times) < 5:
        return times
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(times, 2, mode="reflect"), 5)
    usual = np.median(windows, axis=1)
    calm: np.ndarray = np.where(abs(times - usual) > 4 * _noise(times), usual, times)
    return calm


def _noise(times: np.ndarray) -> float:
    """From one run to the next, which steps and creep hardly affect."""
    return max(robust_deviation(np.diff(times).tolist()) / math.sqrt(2), LEAST_NOISE)


class _NothingChanged(ruptures.base.BaseCost):  # type: ignore[misc]
    """How badly a stretch of runs fits one level: its times scatter, and its paired changes are not zero."""

    model = "paired"
    min_size = 1

    def fit(self, signal: np.ndarray) -> "_NothingChanged":
        """The columns are the time and the paired change, each in units of its noise."""
        self.signal = signal
        times, changes = signal.T
        self._sums, self._squares, self._changes = (
            list(accumulate(column.tolist(), initial=0.0)) for column in (times, times**2, changes**2)
        )
        return self

    def error(self, start: int, end: int) -> float:
        whole = self._sums[end] - self._sums[start]
        scatter = self._squares[end] - self._squares[start] - whole**2 / (end - start)
        return float(scatter + self._changes[end] - self._changes[start + 1])  # the first is the step itself


def change_points(times: np.ndarray, changes: Sequence[Estimate | None]) -> list[int]:
    """The runs that may start a new level. `changes` are each run's paired ones."""
    if len(times) < 2:
        return []
    sizes = [change.mean / change.error if change else 0.0 for change in changes]
    signal = np.column_stack([(times - times.mean()) / _noise(times), sizes])
    search = ruptures.Binseg(custom_cost=_NothingChanged(), min_size=1, jump=1)
    return [int(at) for at in search.fit_predict(signal, pen=_PENALTY)[:-1]]


def lasting_shifts(times: np.ndarray, cuts: list[int], smallest: float, alpha: float) -> dict[int, float]:
    """The cuts that the times alone bear out, with their sizes. The weakest goes until all the rest hold."""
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
    levels = np.split(times, cuts)
    variance, df = _lasting_variance(_off_level(times, cuts), len(levels) + len(cuts))
    return [
        Estimate(float(new.mean() - old.mean()), math.sqrt(variance * (1 / len(old) + 1 / len(new))), df)
        for old, new in pairwise(levels)
    ]


def rise(times: np.ndarray) -> Estimate:
    """Of a straight line, from the first run to the last."""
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
    """A variance and its degrees of freedom, allowing for a busy machine that stays busy for several runs."""
    count = len(residuals)
    squares = max(float(residuals @ residuals), LEAST_NOISE**2 * count)
    memory = max(float(residuals[1:] @ residuals[:-1]) / squares, 0.0)
    memory = min(memory + (1 + 3 * memory) * fitted / count, 0.95)  # each fitted figure hides some of it
    inflation = (1 + memory) / (1 - memory)
    df = max(count - fitted, 1)
    return squares / df * inflation, max(df / inflation, 2)


def _is_slope(times: np.ndarray, cuts: list[int]) -> bool:
    """Steps will fit a steady rise too. Each one after the first has to earn its place."""
    stairs, line = _off_level(times, cuts), _fit_line(times)[2]
    allowance = 2 * math.log(len(times)) * (len(cuts) - 1) / len(times)
    return float(line @ line) < float(stairs @ stairs) * (1 + allowance)
