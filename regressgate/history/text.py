"""Timelines as plain text, and the words that their page shares."""

import math
import shlex
from collections import Counter
from collections.abc import Sequence
from statistics import median

from regressgate.history.model import Mark, RowHistory, WorkloadHistory
from regressgate.report import escape, units
from regressgate.report.tables import text_table
from regressgate.stats.change_points import SHORTEST_LEVEL

_BLOCKS, _LETTERS = "▁▂▃▄▅▆▇█", "_.-~=+*#"
_SPARK_WIDTH = 40
_SURELY_OVER_THRESHOLD = 0.08  # the default one; for less, bisect is offered a threshold of its own
_LEAST_SPAN = math.log(1.2)  # so that noise is not blown up to the full height


def history_text(
    timelines: Sequence[WorkloadHistory], *, rows: int | None = None, blocks: bool = True
) -> str:
    """`rows` limits each table, but not its rows with a mark. Without `blocks` the plots are ASCII."""
    parts = [_timeline_text(timeline, rows, _BLOCKS if blocks else _LETTERS) for timeline in timelines]
    return "\n\n".join([*parts, tally(timelines)])


def tally(timelines: Sequence[WorkloadHistory]) -> str:
    kinds = Counter(mark.kind for each in timelines for series in each.series for mark in series.trend.marks)
    found = [units.counted(kinds["step"], "step")] if kinds["step"] else []
    found += [f"slow creep in {units.counted(kinds['creep'], 'row')}"] if kinds["creep"] else []
    workloads = units.counted(len({each.id for each in timelines}), "workload")
    return f"History of {workloads}: {', and '.join(found) or 'no step and no creep'}."


def extent(timeline: WorkloadHistory) -> str:
    commits = timeline.commits
    span = f"{commits[0][:10]} to {commits[-1][:10]}" if len(commits) > 1 else commits[0][:10]
    young = "; too few to mark anything" if not timeline.paired and len(commits) < 2 * SHORTEST_LEVEL else ""
    return f"{units.counted(len(commits), 'commit')}, {span}, {timeline.paired} paired{young}"


def row_names(timeline: WorkloadHistory) -> list[str]:
    """A name that two domains share says which it is."""
    uses = Counter(series.name for series in timeline.series)
    return [
        f"{each.name} [{each.domain or each.kind}]" if uses[each.name] > 1 else each.name
        for each in timeline.series
    ]


def net_change(series: RowHistory) -> float | None:
    marks = series.trend.marks
    return math.prod(1 + mark.change for mark in marks) - 1 if marks else None


def describe(series: RowHistory, mark: Mark) -> str:
    """Such as `step +10.2% at 1a2b3c4d5e "Use float64" (paired)`."""
    change = units.percent(mark.change, signed=True)
    point = series.points[mark.last]
    evidence = {
        "paired": "paired",
        "unpaired": "unpaired times, so the machine may be the cause",
        "work": f"in {point.metric}, counted",
    }[mark.evidence]
    span = f"{mark.after[:10]}..{mark.commit[:10]}"
    if mark.kind == "creep":
        return f"creep {change} over {mark.last + 1 - mark.first} runs, {span} ({evidence})"
    subject = f' "{escape.clip(point.subject, 72)}"' if point.subject else ""
    return f"step {change} in {span}{subject} ({evidence})"


def bisect_command(timeline: WorkloadHistory) -> str | None:
    """For the latest slowdown."""
    slower = [mark for series in timeline.series for mark in series.trend.marks if mark.change > 0]
    if not slower:
        return None
    mark = max(slower, key=lambda mark: (mark.kind == "step", timeline.commits.index(mark.commit)))
    options = ["--good", mark.after[:10], "--bad", mark.commit[:10]]
    options += ["--threshold", f"{mark.change / 2:.0%}"] if mark.change < _SURELY_OVER_THRESHOLD else []
    words = [*options, "--", timeline.id] if timeline.id.startswith("-") else [timeline.id, *options]
    return shlex.join(["regressgate", "bisect", *words])


def _timeline_text(timeline: WorkloadHistory, rows: int | None, heights: str) -> str:
    names = row_names(timeline)
    short = escape.shorten(names, 48)
    named = [(escape.line(short[name]), series) for name, series in zip(names, timeline.series, strict=True)]
    shown = [row for at, row in enumerate(named) if rows is None or at < rows or row[1].trend.marks]
    cells = [
        [
            name,
            _spark(series, timeline.commits, heights),
            escape.line(units.quantity(series.trend.level[-1], series.unit)),
            units.percent(net_change(series), signed=True),
            ", ".join(dict.fromkeys(mark.kind for mark in series.trend.marks)),
        ]
        for name, series in shown
    ]
    if left_out := len(named) - len(shown):
        cells.append([f"and {left_out} more", "", "", "", ""])
    lines = [f"  {name}: {describe(series, mark)}" for name, series in shown for mark in series.trend.marks]
    lines += [f"  Find the commit: {command}"] if (command := bisect_command(timeline)) else []
    table = text_table(
        ["op", "oldest to newest", "latest", "change", "marks"], cells, "table", left=(0, 1, 4)
    )
    heading = escape.line(f"{timeline.id} on {timeline.machine}: {extent(timeline)}")
    return "\n".join([heading, table, *map(escape.line, lines)])


def _spark(series: RowHistory, commits: Sequence[str], heights: str) -> str:
    """Columns line up from row to row. One in which the row was not measured holds a question mark."""
    logs = {p.commit: math.log(value) for p, value in zip(series.points, series.trend.steadied, strict=True)}
    width = min(len(commits), _SPARK_WIDTH)
    parts = (commits[at * len(commits) // width : (at + 1) * len(commits) // width] for at in range(width))
    columns = [[logs[commit] for commit in part if commit in logs] for part in parts]
    values = [median(column) if column else None for column in columns]
    known = [value for value in values if value is not None]
    span = max(max(known) - min(known), _LEAST_SPAN)
    floor = (max(known) + min(known) - span) / 2
    top = len(heights) - 1
    return "".join("?" if value is None else heights[round((value - floor) / span * top)] for value in values)
