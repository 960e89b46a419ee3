"""Timelines as one HTML page of plots, which has no script and loads nothing else."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from regressgate.history import text as history
from regressgate.history.model import Timeline
from regressgate.history.plot import HEIGHT_PX, plot
from regressgate.report import escape, units

_UNFOLDED_ROWS = 6  # and every row that has a mark


def history_html(timelines: Sequence[Timeline], notes: Sequence[str] = ()) -> str:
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
