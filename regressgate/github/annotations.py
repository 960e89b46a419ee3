"""Workflow commands that put each verdict beside the line that declares its workload, and each cause
beside its own line."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass

from regressgate.model.report import WARNINGS, Cause, Comparison, Report, fails
from regressgate.report import escape, wording
from regressgate.report.terminal import explain

PER_LEVEL = 10  # GitHub shows no more than this many of each level from one step
_MESSAGE_LIMIT = 4000


@dataclass(frozen=True)
class Annotation:
    message: str
    title: str = "regressgate"
    file: str | None = None  # relative to the repository's root
    line: int | None = None


def annotations(report: Report, prefix: str = "") -> list[str]:
    """The lines to print, worst first. `prefix` leads from the repository's root to the project's."""
    if not report.complete:
        return [command("warning", Annotation(wording.verdict_line(report)))]
    levels = {"error": [Annotation(error) for error in report.errors], "warning": [], "notice": []}
    ranked = wording.worst_first(report)

    def add(level: str, workload: Comparison, what: str, text: str, place: Comparison | Cause) -> None:
        file = place.file and posixpath.normpath(posixpath.join(prefix, place.file))
        levels[level].append(Annotation(text, f"{escape.clip(workload.id, 120)}: {what}", file, place.line))

    for workload in ranked:
        if fails(workload.verdict, report.strict):
            add("error", workload, workload.verdict, explain(workload, report), workload)
        elif workload.verdict != "pass":
            level = "warning" if workload.verdict in WARNINGS else "notice"
            add(level, workload, workload.verdict, explain(workload, report), workload)
    # After the verdicts, which must not lose their places to them. A line is annotated once.
    causes = [("error", "likely cause", each, cause) for each in ranked for cause in each.causes[:1]]
    causes += [("notice", "also slower here", each, cause) for each in ranked for cause in each.causes[1:]]
    seen = set()
    for level, what, workload, cause in causes:
        if cause.file and (cause.file, cause.line) not in seen:
            seen.add((cause.file, cause.line))
            add(level, workload, what, cause.text, cause)
    return [command(level, each) for level, found in levels.items() for each in _within_limit(found)]


def command(level: str, annotation: Annotation) -> str:
    place = {"title": annotation.title, "file": annotation.file, "line": annotation.file and annotation.line}
    properties = ",".join(
        f"{key}={_encode(escape.line(str(value))).replace(':', '%3A').replace(',', '%2C')}"
        for key, value in place.items()
        if value
    )
    return f"::{level} {properties}::{_encode(escape.lines(escape.clip(annotation.message, _MESSAGE_LIMIT)))}"


def _within_limit(found: Sequence[Annotation]) -> Sequence[Annotation]:
    if len(found) <= PER_LEVEL:
        return found
    left_out = len(found) - (PER_LEVEL - 1)
    return [*found[: PER_LEVEL - 1], Annotation(f"And {left_out:,} more, which the job's summary lists.")]


def _encode(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
