"""Turns report folders into runs for the history. It imports only the light dependencies."""

import contextlib
import math
import re
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

from regressgate.compare.plan import CHANGED_OPS
from regressgate.git.commands import GitError, try_git
from regressgate.history.model import Measured, Reading, RecordedRun, RowKind
from regressgate.history.store import fetch_commit
from regressgate.model.errors import RegressgateError
from regressgate.model.report import Comparison, Report, Row
from regressgate.store.reports import REPORT_FILE, load_report

_WORK = ("calls", "elements", "flops")
_LEAST = -0.9999  # a change nearer to -100% has no ratio worth keeping


def runs_in(folder: Path, repository: Path, *, fetch: bool = False) -> list[RecordedRun]:
    """`folder` holds a report, or shards' folders. With `fetch`, a missing commit is asked of origin."""
    inner = sorted(path.parent for path in folder.glob(f"*/{REPORT_FILE}"))
    runs = []
    for each in [folder] if (folder / REPORT_FILE).exists() or not inner else inner:
        report = load_report(each)
        if problem := _unfit(report):
            raise RegressgateError(f"{each / REPORT_FILE}: {problem}")
        runs.append(_run(report, repository, fetch))
    if not any(run.workloads for run in runs):
        raise RegressgateError(
            f"{folder}: no workload in it has a time, so nothing was recorded. Its report.md says why."
        )
    return [run for run in runs if run.workloads]


def _unfit(report: Report) -> str | None:
    if report.mode == "traces":
        return "it compares traces or workloads, not commits. Record a report of `pytest --regressgate`."
    if not re.fullmatch("[0-9a-f]{40,64}", report.head_commit or "") or not report.machine:
        return "it names no commit or no hardware. Run the gate in a git repository that has a commit."
    if report.dirty:
        return (
            "tracked files differed from the commit when it was measured, so its times belong to no commit. "
            "Commit or undo the changes, and run the gate again."
        )
    if len(report.machines) > 1:
        return "its shards ran on different hardware. Record the folder that holds the shards' own reports."
    return None


def _run(report: Report, repository: Path, fetch: bool) -> RecordedRun:
    """A commit that git lacks is dated by now, which is nearly right for a run that has just ended."""
    commit, now = report.head_commit or "", datetime.now(timezone.utc)
    if fetch:
        with contextlib.suppress(GitError):
            fetch_commit(repository, commit, alone=True)
    about = try_git(repository, "log", "-1", "--no-show-signature", "--format=%ct %s", commit, "--")
    seconds, _, subject = (about or "").partition(" ")
    committed = datetime.fromtimestamp(int(seconds), timezone.utc) if about else now
    found = (measured(each, paired=report.mode == "paired") for each in report.workloads)
    return RecordedRun(
        commit=commit,
        subject=subject[:200].encode(errors="replace").decode(),
        committed=f"{committed:%Y-%m-%dT%H:%M:%SZ}",
        recorded=f"{now:%Y-%m-%dT%H:%M:%S.%fZ}",
        machine=report.machine or "",
        workloads=tuple(filter(None, found)),
    )


def measured(comparison: Comparison, *, paired: bool) -> Measured | None:
    """None when it holds no time. Against stored times only head's own are kept."""
    total = comparison.total
    if total is None or not total.head:
        return None
    paired = paired and comparison.base_commit is not None
    rows: list[tuple[RowKind, Row]] = [("total", total)]
    rows += [("op", row) for row in comparison.ops if row.verdict != "ignored"]
    rows += [("group", row) for row in comparison.groups if row.name != CHANGED_OPS]  # other ops each time
    readings = (_reading(kind, row, paired) for kind, row in rows)
    return Measured(
        id=comparison.id,
        base_commit=comparison.base_commit if paired else None,
        samples=comparison.samples,
        readings=tuple(filter(None, readings)),
    )


def _reading(kind: RowKind, row: Row, paired: bool) -> Reading | None:
    reading = Reading(kind=kind, name=row.name, domain=row.domain)
    if row.metric in _WORK and paired and row.change is not None:
        return replace(reading, change=_short(row.change), metric=row.metric)
    if row.metric != "time" or not row.head:
        return None
    reading = replace(reading, unit=row.unit, time=_short(row.head))
    if not (paired and row.change is not None and row.change > _LEAST and row.interval and row.confidence):
        return reading
    margin = math.log1p(max(row.interval[1], row.change)) - math.log1p(row.change)
    reading = replace(reading, change=_short(row.change), margin=_short(margin), confidence=row.confidence)
    return replace(reading, verdict=row.verdict) if row.verdict in ("regressed", "improved") else reading


def _short(number: float) -> float:
    return float(f"{number:.6g}")
