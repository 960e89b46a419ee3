"""Timelines as one HTML page of plots, which has no script and loads nothing else.

A position across a plot is in percent, so that it fits any width.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import quantiles

from markupsafe import Markup

from regressgate.history import text as history
from regressgate.history.model import Point, RowHistory, WorkloadHistory
from regressgate.report import escape, units
from regressgate.report.html.page import csp_digest, page_environment, template

HEIGHT_PX = 130


def history_html(timelines: Sequence[WorkloadHistory], notes: Sequence[str] = ()) -> str:
    style = template("style.css") + template("history.css", __package__)
    environment = page_environment(__package__, escape.lines)
    return environment.get_template("history.html.j2").render(
        timelines=sorted(timelines, key=lambda timeline: not history.slowdowns(timeline)),
        notes=notes,
        history=history,
        units=units,
        clip=escape.clip,
        plot=plot,
        about=_about,
        height=HEIGHT_PX,
        style=Markup(style),
        policy=f"default-src 'none'; base-uri 'none'; img-src data:; style-src '{csp_digest(style)}'",
    )


@dataclass(frozen=True)
class Plot:
    """The first three are SVG paths."""

    level: str
    steadied: str
    raw: str  # of the runs in which it differs from the steadied time
    ticks: tuple[tuple[float, str], ...]
    edges: tuple[tuple[float, float], ...]  # the left and right of each point's column
    off_scale: int  # raw times that are left out


def plot(series: RowHistory, commits: Sequence[str]) -> Plot:
    """A row's plot on a logarithmic axis, which leaves out a few wild raw times so as not to flatten it."""
    trend, width = series.trend, 100 / len(commits)
    places = {commit: (at + 0.5) * width for at, commit in enumerate(commits)}
    xs = [places[point.commit] for point in series.points]
    raw = [(x, p.time) for x, p in zip(xs, series.points, strict=True) if p.time and p.change is not None]
    usual = [time for _, time in raw]
    usual = quantiles(usual, n=10, method="inclusive") if len(usual) > 10 else usual
    logs = [math.log(value) for value in (*trend.level, *trend.steadied, *usual)]
    span = max(max(logs) - min(logs), history.LEAST_SPAN) * 1.16
    top = (max(logs) + min(logs) + span) / 2

    def y(value: float) -> float:
        return round((top - math.log(value)) / span * HEIGHT_PX, 1)

    def dots(values: Iterable[tuple[float, float]]) -> str:
        return "".join(f"M{x:.2f} {y(value)}h0" for x, value in values)

    inside = [(x, time) for x, time in raw if 0 <= y(time) <= HEIGHT_PX]
    edges = [(x - width / 2, x + width / 2) for x in xs]
    lines = (f"{left:.2f} {y(at)}H{right:.2f}" for (left, right), at in zip(edges, trend.level, strict=True))
    ticks = (math.exp(top - span * part) for part in (0.1, 0.5, 0.9))
    return Plot(
        level="M" + "L".join(lines),
        steadied=dots(zip(xs, trend.steadied, strict=True)),
        raw=dots(inside),
        ticks=tuple((y(value), units.quantity(value, series.unit)) for value in ticks),
        edges=tuple((round(left, 2), round(right, 2)) for left, right in edges),
        off_scale=len(raw) - len(inside),
    )


def _about(point: Point, unit: str) -> str:
    facts = [units.quantity(point.time, unit)] if point.time else []
    if point.change is not None and point.base_commit:
        facts.append(f"{point.metric} {units.percent(point.change, signed=True)} on {point.base_commit[:10]}")
    title = escape.line(f"{point.commit[:10]} {point.committed[:10]} {escape.clip(point.subject, 60)}")
    return f"{title}\n{', '.join(facts)}"
