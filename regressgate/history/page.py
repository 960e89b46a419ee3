"""Timelines as one HTML page of plots, which has no script and loads nothing else.

A position across a plot is in percent, so that it fits any width.
"""

import base64
import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.resources import files
from statistics import quantiles

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from regressgate.history import text as history
from regressgate.history.model import Mark, Point, RowHistory, WorkloadHistory
from regressgate.report import escape, units

_UNFOLDED_ROWS = 6  # and every row that has a mark

HEIGHT_PX = 130
_LEAST_SPAN = math.log(1.2)  # so that noise is not blown up to the full height


def history_html(timelines: Sequence[WorkloadHistory], notes: Sequence[str] = ()) -> str:
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: escape.lines(value) if type(value) is str else value,
    )
    style = _read("style.css", "regressgate.report.html") + _read("history.css")
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    marks = [[mark for series in each.series for mark in series.trend.marks] for each in timelines]
    sections = [
        {
            "timeline": timeline,
            "rows": list(zip(history.row_names(timeline), timeline.series, strict=True)),
            "unfolded": max(_UNFOLDED_ROWS, 1 + sum(bool(series.trend.marks) for series in timeline.series)),
            "slower": any(mark.change > 0 for mark in its_marks),
        }
        for timeline, its_marks in zip(timelines, marks, strict=True)
    ]
    return environment.from_string(_read("history.html.j2")).render(
        timelines=timelines,
        sections=sorted(sections, key=lambda section: not section["slower"]),
        notes=notes,
        history=history,
        units=units,
        clip=escape.clip,
        plot=plot,
        height=HEIGHT_PX,
        style=Markup(style),
        policy=f"default-src 'none'; base-uri 'none'; img-src data:; style-src 'sha256-{digest}'",
    )


def _read(name: str, package: str = "regressgate.history") -> str:
    return (files(package) / "templates" / name).read_text(encoding="utf-8")


@dataclass(frozen=True)
class Placed:
    """Something that covers a part of the width."""

    left: float
    right: float
    text: str
    mark: Mark | None = None


@dataclass(frozen=True)
class Plot:
    """The first three are SVG paths."""

    level: str
    steadied: str
    raw: str  # of the runs in which it differs from the steadied time
    ticks: tuple[tuple[float, str], ...]
    marks: tuple[Placed, ...]
    columns: tuple[Placed, ...]  # one for each point, to hover over
    off_scale: int  # raw times that are left out


def plot(series: RowHistory, commits: Sequence[str]) -> Plot:
    """The axis is logarithmic. A few wild raw times are not allowed to flatten the rest."""
    trend, width = series.trend, 100 / len(commits)
    places = {commit: (at + 0.5) * width for at, commit in enumerate(commits)}
    xs = [places[point.commit] for point in series.points]
    raw = [(x, p.time) for x, p in zip(xs, series.points, strict=True) if p.time and p.change is not None]
    usual = [time for _, time in raw]
    usual = quantiles(usual, n=10, method="inclusive") if len(usual) > 10 else usual
    logs = [math.log(value) for value in (*trend.level, *trend.steadied, *usual)]
    span = max(max(logs) - min(logs), _LEAST_SPAN) * 1.16
    top = (max(logs) + min(logs) + span) / 2

    def y(value: float) -> float:
        return round((top - math.log(value)) / span * HEIGHT_PX, 1)

    def dots(values: Iterable[tuple[float, float]]) -> str:
        return "".join(f"M{x:.2f} {y(value)}h0" for x, value in values)

    inside = [(x, time) for x, time in raw if 0 <= y(time) <= HEIGHT_PX]
    corners = (
        f"{x - width / 2:.2f} {y(level)}H{x + width / 2:.2f}"
        for x, level in zip(xs, trend.level, strict=True)
    )
    ticks = (math.exp(top - span * part) for part in (0.1, 0.5, 0.9))
    return Plot(
        level="M" + "L".join(corners),
        steadied=dots(zip(xs, trend.steadied, strict=True)),
        raw=dots(inside),
        ticks=tuple((y(value), units.quantity(value, series.unit)) for value in ticks),
        marks=tuple(
            Placed(
                round(xs[mark.first] - width / 2, 2),
                round(xs[mark.last] + width / 2, 2),
                f"{mark.kind} {units.percent(mark.change, signed=True)}",
                mark,
            )
            for mark in trend.marks
        ),
        columns=tuple(
            Placed(round(x - width / 2, 2), round(x + width / 2, 2), _about(point, series.unit))
            for x, point in zip(xs, series.points, strict=True)
        ),
        off_scale=len(raw) - len(inside),
    )


def _about(point: Point, unit: str) -> str:
    facts = [units.quantity(point.time, unit)] if point.time else []
    if point.change is not None and point.base_commit:
        facts.append(f"{point.metric} {units.percent(point.change, signed=True)} on {point.base_commit[:10]}")
    title = escape.line(f"{point.commit[:10]} {point.committed[:10]} {escape.clip(point.subject, 60)}")
    return f"{title}\n{', '.join(facts)}"
