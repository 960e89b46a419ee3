"""The comment's text, and the hidden first line by which a gate knows its comment and that comment's age."""

import re
from dataclasses import dataclass
from typing import Literal, cast
from urllib.parse import quote, unquote

from regressgate.github.event import Run
from regressgate.model.report import Report, conclude
from regressgate.report import escape
from regressgate.report.markdown import render_markdown

COMMENT_LIMIT = 65_536  # GitHub counts characters; we count bytes, which is never fewer
DEFAULT_GATE = "regressgate"

State = Literal["running", "stopped", "judged"]

_MARKER = re.compile(
    r"<!-- regressgate gate=(\S+) commit=(\w*) run=(\d+)\.(\d+) (running|stopped|judged) -->"
)


@dataclass(frozen=True)
class Marker:
    gate: str
    commit: str
    run: tuple[int, int]  # its id and attempt
    state: State

    def __str__(self) -> str:
        gate, (run, attempt) = quote(self.gate, safe=""), self.run
        return f"<!-- regressgate gate={gate} commit={self.commit} run={run}.{attempt} {self.state} -->"


@dataclass(frozen=True)
class Draft:
    """What one run has to say."""

    gate: str
    run: Run
    report: Report | None  # None while it runs, and when it left none
    running: bool = False

    @property
    def marker(self) -> Marker:
        state: State = "stopped"
        if self.running:
            state = "running"
        elif self.report and self.report.complete and self.run.conclusion != "cancelled":
            state = "judged"
        return Marker(self.gate, self.run.commit or "", (self.run.id, self.run.attempt), state)

    @property
    def run_failed(self) -> bool:
        return self.run.conclusion not in (None, "success")

    @property
    def needs_attention(self) -> bool:
        report = self.report
        if report is None or self.marker.state != "judged":
            return self.run_failed and self.run.conclusion not in ("cancelled", "skipped", "action_required")
        plain = all(workload.verdict in ("pass", "improved") for workload in report.workloads)
        return not conclude(report).passed or not plain or bool(report.edits) or self.run_failed


def read_marker(body: str) -> Marker | None:
    """The marker at the very start of a comment. Anywhere else it is a quotation."""
    match = _MARKER.match(body)
    if not match:
        return None
    return Marker(unquote(match[1]), match[2], (int(match[3]), int(match[4])), cast(State, match[5]))


def render_body(draft: Draft, newest_commit: str | None = None) -> str:
    """The comment's text. `newest_commit` is the pull request's head now, which may have moved on."""
    marker, run = draft.marker, draft.run
    # A fork's report is not trusted to agree with itself.
    report = conclude(draft.report) if draft.report and marker.state == "judged" else None
    opening = f"{marker}\n"
    if draft.gate != DEFAULT_GATE:
        opening += f"\n**{escape.code(draft.gate)}**\n\n"
    commit = f"commit {run.commit}" if run.commit else "this commit"
    closing = [f"For {commit}."] if run.commit and report else []
    # What takes away from the verdict goes above it, for those who read no further than the heading.
    if newest_commit and run.commit and newest_commit != run.commit:
        opening += f"\n> ⚠️ **Out of date:** the pull request has moved on to {newest_commit}.\n\n"
    if report and report.passed and draft.run_failed:
        opening += f"\n> ❌ **The run itself did not succeed:** {escape.prose(run.conclusion or '')}.\n\n"
    if run.url:
        closing.append(f"[The run and its full report]({run.url})" if report else f"[The run]({run.url})")
    footer = f"\n---\n\n{' '.join(closing)}\n" if closing else ""

    if report:
        text = render_markdown(report, limit=COMMENT_LIMIT - len(f"{opening}{footer}".encode()))
    elif marker.state == "running":
        text = f"### ⏳ regressgate has no verdict yet\n\nA run has started on {commit}.\n"
    else:
        text = f"### ⏹️ regressgate has no verdict\n\nThe run on {commit} did not finish. Its log says why.\n"
    return f"{opening}{text}{footer}"
