"""Recorded runs, read and sorted into series: one for each row of each workload on each hardware."""

import math
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from statistics import median

from regressgate.git.commands import find_top
from regressgate.history.model import (
    Measured,
    Point,
    Reading,
    RecordedRun,
    RowHistory,
    RowKind,
    WorkloadHistory,
)
from regressgate.history.store import DEFAULT_STORE, branch_tips, load_branch, load_runs
from regressgate.history.trend import find_trend
from regressgate.model.errors import RegressgateError, suggest
from regressgate.model.profile import Domain
from regressgate.stats.estimates import Estimate

_SMALLEST_SHARE = 0.02  # of the total; a row that never reaches it is too noisy to mark

_Key = tuple[RowKind, str, Domain | None]


def read_history(
    root: Path, names: Sequence[str], *, store: Path | None, branch: str | None, commits: int
) -> tuple[list[WorkloadHistory], list[str]]:
    """The timelines, and the files left out. With neither place named, both usual ones are read."""
    if store is None and branch is None:
        store, branch = root / DEFAULT_STORE, DEFAULT_STORE
    top = find_top(root)
    found = [load_runs(store, commits)] if store else []
    found += [load_branch(top, branch, commits)] if top and branch and branch_tips(top, branch) else []
    runs = [run for runs, _ in found for run in runs]
    problems = [problem for _, problems in found for problem in problems]
    if not runs:
        places = [*([f"in {store}"] if store else []), *([f"on the branch '{branch}'"] if branch else [])]
        fix = "Record one with `regressgate history --record REPORT_DIR`"
        fix += (
            f", or get CI's with `git fetch origin {branch}:refs/remotes/origin/{branch}`" if branch else ""
        )
        raise RegressgateError(problems[0] if problems else f"There is no run {' or '.join(places)}. {fix}.")
    return timelines(_only(runs, names) if names else runs), problems


def _only(runs: Sequence[RecordedRun], names: Sequence[str]) -> list[RecordedRun]:
    """By id, by pattern, or by a whole matrix, module or folder. The workload may be gone by now."""
    ids = {workload.id for run in runs for workload in run.workloads}
    chosen: set[str] = set()
    for name in (unicodedata.normalize("NFC", name) for name in names):
        found = (
            ids & {name}
            or {each for each in ids if each.startswith((f"{name}[", f"{name}::", f"{name.rstrip('/')}/"))}
            or {each for each in ids if fnmatchcase(each, name)}
        )
        if not found:
            raise RegressgateError(f"No recorded run has a workload '{name}'. {suggest(name, ids)}")
        chosen |= found
    return [replace(run, workloads=tuple(w for w in run.workloads if w.id in chosen)) for run in runs]


def timelines(runs: Sequence[RecordedRun]) -> list[WorkloadHistory]:
    """Where a commit was measured twice on one hardware, the run recorded last counts."""
    found: dict[tuple[str, str], dict[str, tuple[RecordedRun, Measured]]] = defaultdict(dict)
    for run in sorted(runs, key=lambda run: run.recorded):
        for workload in run.workloads:
            found[workload.id, run.machine][run.commit] = (run, workload)
    order = commit_order(runs)
    return [
        _timeline(*key, [found[key][commit] for commit in order if commit in found[key]])
        for key in sorted(found)
    ]


def commit_order(runs: Sequence[RecordedRun]) -> list[str]:
    """By date, except that no commit comes before its base: clocks differ, and a rebase makes dates equal."""
    bases: dict[str, list[str]] = {}
    for run in sorted(runs, key=lambda run: (run.committed, run.recorded)):
        bases.setdefault(run.commit, []).extend({w.base_commit: 0 for w in run.workloads if w.base_commit})
    order: dict[str, None] = {}
    entered = set()
    waiting = list(reversed(bases))
    while waiting:
        commit = waiting[-1]
        if commit in entered:
            order[waiting.pop()] = None
        else:
            entered.add(commit)
            waiting += [base for base in bases[commit] if base in bases and base not in entered]
    return list(order)


def _timeline(
    workload_id: str, machine: str, entries: Sequence[tuple[RecordedRun, Measured]]
) -> WorkloadHistory:
    rows: dict[_Key, list[Point]] = defaultdict(list)
    units: dict[_Key, str] = {}
    large: set[_Key] = set()
    for run, workload in entries:
        total = next((each.time for each in workload.readings if each.kind == "total"), None) or 0
        for reading in workload.readings:
            key = (reading.kind, reading.name, reading.domain)
            rows[key].append(_point(run, workload, reading))
            units |= {key: reading.unit} if reading.time else {}
            is_large = reading.unit != "ns" or (reading.time or 0) >= _SMALLEST_SHARE * total
            large |= {key} if is_large or reading.change is not None else set()
    points = {key: tuple(_anchored(rows[key])) for key in units}
    swings = {key: _swings(points[key]) for key in units if key in large and key[0] == "op"}
    series = []
    for key, unit in units.items():
        peers = [
            each for other, each in swings.items() if key in swings and other != key and other[2] == key[2]
        ]
        trend = find_trend(points[key], len(large), _slowness(points[key], peers), marked=key in large)
        kind, name, domain = key
        series.append(
            RowHistory(kind=kind, name=name, domain=domain, unit=unit, points=points[key], trend=trend)
        )
    series.sort(key=lambda each: (each.kind != "total", not each.trend.marks, -each.trend.level[-1]))
    return WorkloadHistory(
        id=workload_id,
        machine=machine,
        commits=tuple(run.commit for run, _ in entries),
        paired=sum(workload.base_commit is not None for _, workload in entries),
        series=tuple(series),
    )


def _swings(points: Sequence[Point]) -> dict[str, float]:
    """The log of each commit's time against the row's usual one."""
    usual = median(point.time for point in points if point.time)
    return {point.commit: math.log(point.time / usual) for point in points if point.time}


def _slowness(points: Sequence[Point], peers: Sequence[dict[str, float]]) -> list[float] | None:
    """How slow the machine was at each point, going by the workload's other ops. None with too few."""
    seen = [[peer[point.commit] for peer in peers if point.commit in peer] for point in points]
    return [median(swings) for swings in seen] if min(map(len, seen)) >= 2 else None


def _point(run: RecordedRun, workload: Measured, reading: Reading) -> Point:
    point = Point(commit=run.commit, subject=run.subject, committed=run.committed, time=reading.time)
    if reading.change is None or workload.base_commit in (None, run.commit):
        return point
    error = None
    if reading.margin is not None and reading.confidence:
        df = max(workload.samples - 2 * (workload.samples // 6) - 1, 1)
        one_error = Estimate(0, 1e-6, df).margin((1 - reading.confidence) / 2) / 1e-6
        error = reading.margin / one_error if one_error else None
    return replace(
        point,
        base_commit=workload.base_commit,
        change=reading.change,
        error=error,
        samples=workload.samples,
        metric=reading.metric,
        verdict=reading.verdict,
    )


def _anchored(points: Sequence[Point]) -> Iterator[Point]:
    """Changes against one fixed base, such as a release, are not single commits' but make steady times."""
    uses = Counter(point.base_commit for point in points)
    anchors: dict[str | None, float] = {}
    times: dict[str | None, float | None] = {}
    for point in points:
        base = point.base_commit
        is_anchored = base is not None and (
            uses[base] > 1 or (base in times and base != next(reversed(times)))
        )
        if is_anchored:
            time = None
            if point.time and not point.is_counted:
                anchors.setdefault(base, times.get(base) or _anchor_time(base, points, times))
                time = anchors[base] * (1 + (point.change or 0))
            point = Point(
                commit=point.commit, subject=point.subject, committed=point.committed, time=time, anchor=base
            )
        times[point.commit] = point.time
        yield point


def _anchor_time(base: str | None, points: Sequence[Point], before: dict[str | None, float | None]) -> float:
    """A base that was never recorded is placed so that the series goes on where it was."""
    own = [(p.time, 1 + (p.change or 0)) for p in points if p.base_commit == base and p.time]
    if recent := [time for time in before.values() if time][-3:]:
        return median(recent) / median(ratio for _, ratio in own[:3])
    return median(time / ratio for time, ratio in own)
