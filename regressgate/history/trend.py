"""Steps and slow creep in one row's history, from three views that each mislead in their own way.

A raw time moves with the machine, for days on end. A time relative to the workload's other ops does not, but
it rises when they get faster. A paired change is true to its commit, but adding up many adds up their errors.
So where a pair covers a commit, the other views may support a step but never make one. Elsewhere they must
agree.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import fmean, median
from typing import Literal

import numpy as np

from regressgate.history.model import Mark, Point, Trend
from regressgate.stats import change_points as levels
from regressgate.stats.change_points import LEAST_NOISE, SHORTEST_LEVEL, p_value, p_value_either_way
from regressgate.stats.estimates import Estimate

MARKS_ALPHA = 0.01  # of a false step in a workload's history, and again of false creep
SMALLEST_STEP = 0.03
SMALLEST_CREEP = 0.05

_SUPPORTED_ALPHA = 0.001  # for a paired change after which the times stay at a new level
_JUDGED_ALPHA = 0.005  # for one that the gate has already called a change
_LONE_DF = 6  # for any other: a single run strays far more often than a normal curve allows
_NEAR = 10  # runs on each side of a paired change that may support it
_MOSTLY = 0.8  # of the points, for pairs to speak for a stretch
_SHORTEST_CREEP = 12


@dataclass(frozen=True)
class _Views:
    """Logs, one for each point."""

    raw: np.ndarray
    relative: np.ndarray | None
    paired: Sequence[Estimate | None]

    @property
    def steadiest(self) -> np.ndarray:
        return self.raw if self.relative is None else self.relative


def find_trend(
    points: Sequence[Point], rows: int = 1, slowness: Sequence[float] | None = None, *, marked: bool = True
) -> Trend:
    """At least one point has a time. The workload has `rows` series, which share its false marks.

    `slowness` is the log of how slow the workload's other ops were at each point.
    """
    changes = _paired_changes(points)
    times = _log_times(points, changes)
    relative = levels.without_spikes(times - slowness) if slowness else None
    views = _Views(levels.without_spikes(times), relative, changes)
    marks = _marks(points, views, MARKS_ALPHA / rows) if marked else []
    offsets = _offsets(marks, len(points))
    level = offsets + median(views.raw - offsets)
    own = _offsets([m for m in marks if m.kind == "step" and m.evidence != "unpaired"], len(points))
    before = level - np.diff(own, prepend=0.0)
    steadied = [before[at] + change.mean if change else times[at] for at, change in enumerate(changes)]
    return Trend(
        marks=tuple(marks), level=tuple(map(math.exp, level)), steadied=tuple(map(math.exp, steadied))
    )


def _paired_changes(points: Sequence[Point]) -> list[Estimate | None]:
    """A few pairs can agree closely by luck, so no run is trusted more than the series' scatter allows."""
    timed = [p for p in points if p.change is not None and not p.is_counted]
    scaled = [math.log1p(p.change or 0) * math.sqrt(p.samples) for p in timed]
    pooled = levels.robust_deviation(scaled) if len(timed) >= 8 else 0.0
    pooled_df = len(timed) / 3 if pooled else 0.0

    def estimate(point: Point) -> Estimate | None:
        if point.change is None:
            return None
        if point.is_counted:
            return Estimate(math.log1p(point.change), LEAST_NOISE, 1e3)
        error = max(point.error or 0, pooled / math.sqrt(max(point.samples, 1)), LEAST_NOISE)
        return Estimate(math.log1p(point.change), error, max(point.samples * 2 / 3 - 1, 1) + pooled_df)

    return [estimate(point) for point in points]


def _log_times(points: Sequence[Point], changes: Sequence[Estimate | None]) -> np.ndarray:
    """A point that gives work instead of a time borrows the next time, or else follows its change."""
    times = [math.log(point.time) if point.time else math.nan for point in points]
    for at in reversed(range(len(times) - 1)):
        times[at] = times[at + 1] if math.isnan(times[at]) else times[at]
    for at, change in enumerate(changes):
        if math.isnan(times[at]):
            times[at] = times[at - 1] + (change.mean if change else 0)
    return np.array(times)


def _marks(points: Sequence[Point], views: _Views, alpha: float) -> list[Mark]:
    """Each sort is looked for in what the one before leaves unexplained."""
    step_alpha = alpha / (2 * len(points))  # either way, at any commit
    steps = list(_paired_steps(points, views, step_alpha))
    taken = {mark.first for mark in steps}
    views = _without(steps, views)
    views = replace(views, paired=[None if at in taken else each for at, each in enumerate(views.paired)])
    shifts = _unpaired_steps(points, views, _covered(points) | taken, step_alpha)
    creep = _creep(points, _without(shifts, views), alpha)
    return sorted([*steps, *shifts, *creep], key=lambda mark: mark.first)


def _without(marks: Sequence[Mark], views: _Views) -> _Views:
    offsets = _offsets(marks, len(views.raw))
    relative = views.relative
    if relative is not None and marks:  # the other ops may have taken the same step, or a part of it
        for mark in (mark for mark in marks if mark.first):
            old, new = relative[max(mark.first - _NEAR, 0) : mark.first], relative[mark.first :][:_NEAR]
            relative = relative - (np.median(new) - np.median(old)) * (np.arange(len(relative)) >= mark.first)
    return replace(views, raw=views.raw - offsets, relative=relative)


def _covered(points: Sequence[Point]) -> set[int]:
    """The points that were paired with the very point before them."""
    neighbours = enumerate(pairwise(points), 1)
    return {at for at, (old, new) in neighbours if new.change is not None and new.base_commit == old.commit}


def _leans(estimate: Estimate, size: float) -> bool:
    """It is nearer to `size` than to nothing."""
    return estimate.mean * size > size**2 / 2


def _paired_steps(points: Sequence[Point], views: _Views, alpha: float) -> Iterator[Mark]:
    for at in (0, *levels.change_points(views.steadiest, views.paired)):
        point, change = points[at], views.paired[at]
        if not change or abs(change.change) < SMALLEST_STEP:
            continue
        if (
            point.is_counted
            or p_value_either_way(replace(change, df=min(change.df, _LONE_DF))) < alpha
            or (point.verdict and p_value_either_way(change) < _JUDGED_ALPHA)
            or (p_value_either_way(change) < _SUPPORTED_ALPHA and _stays(views, at, change.mean))
        ):
            yield Mark(
                kind="step",
                after=point.base_commit or "",
                commit=point.commit,
                change=change.change,
                evidence="work" if point.is_counted else "paired",
                first=at,
                last=at,
            )


def _stays(views: _Views, at: int, size: float) -> bool:
    """Whether the runs after a paired change are at another level than those before it."""
    if not SHORTEST_LEVEL <= at <= len(views.raw) - SHORTEST_LEVEL:
        return False
    start = max(at - _NEAR, 0)
    [shift] = levels.level_shifts(views.steadiest[start : at + _NEAR], [at - start])
    return _leans(shift, size) and p_value_either_way(shift) < 0.025


def _unpaired_steps(points: Sequence[Point], views: _Views, known: set[int], alpha: float) -> list[Mark]:
    """When all ops move together, only the total is marked."""
    if known >= set(range(1, len(points))):
        return []
    times = views.steadiest
    cuts = [at for at in levels.change_points(times, views.paired) if at not in known]
    shifts = levels.lasting_shifts(times, cuts, SMALLEST_STEP, alpha)
    raw = levels.level_shifts(views.raw, list(shifts))
    return [
        _span("step", points, at, at, size)
        for (at, size), own in zip(shifts.items(), raw, strict=True)
        if _leans(own, size)
    ]


def _creep(points: Sequence[Point], views: _Views, alpha: float) -> list[Mark]:
    """The clearest rise over the whole series, its last half or its last quarter."""
    count, covered = len(points), _covered(points)
    starts = [count - count // part for part in (1, 2, 4) if count // part >= _SHORTEST_CREEP]
    found = []
    for start in starts:
        is_paired = fmean(at in covered for at in range(start + 1, count)) >= _MOSTLY
        for rise, by_pairs in _rises(views, start, is_paired, alpha / len(starts)):
            if rise.change >= SMALLEST_CREEP:
                mark = _span("creep", points, start + 1, count - 1, rise.mean)
                found.append((p_value(rise), replace(mark, evidence="paired") if by_pairs else mark))
    return [min(found, key=lambda each: each[0])[1]] if found else []


def _rises(views: _Views, start: int, is_paired: bool, alpha: float) -> Iterator[tuple[Estimate, bool]]:
    """The estimates of a rise that hold, and whether pairs bear each one out."""
    known = [change for change in views.paired[start + 1 :] if change]
    error = math.hypot(LEAST_NOISE, *(change.error for change in known))
    summed = Estimate(sum(change.mean for change in known), error, max(len(known) - 1, 1))
    if p_value(summed) < alpha:
        yield summed, True
    raw, steadiest = (levels.rise(times[start:]) for times in (views.raw, views.steadiest))
    by_pairs = _leans(summed, steadiest.mean) and p_value(summed) < 0.05
    # A low sum is no evidence against creep: the gate stops sampling sooner when a change happens to be low.
    needs_pairs = is_paired and views.relative is None
    if p_value(steadiest) < alpha and (by_pairs or (not needs_pairs and _leans(raw, steadiest.mean))):
        yield steadiest, by_pairs


def _span(
    kind: Literal["step", "creep"], points: Sequence[Point], first: int, last: int, size: float
) -> Mark:
    anchors = {point.anchor for point in points[first - 1 : last + 1]}
    return Mark(
        kind=kind,
        after=points[first - 1].commit,
        commit=points[last].commit,
        change=math.expm1(size),
        evidence="unpaired" if None in anchors or len(anchors) > 1 else "paired",
        first=first,
        last=last,
    )


def _offsets(marks: Sequence[Mark], count: int) -> np.ndarray:
    """What the marks add to the log of each point's time."""
    increments = np.zeros(count)
    for mark in marks:
        increments[mark.first : mark.last + 1] += math.log1p(mark.change) / (mark.last + 1 - mark.first)
    return np.cumsum(increments)
