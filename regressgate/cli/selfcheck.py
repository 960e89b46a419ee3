"""`regressgate selfcheck [ID...]`."""

import argparse

from regressgate.cli import FAILED, PASSED
from regressgate.config.load import load_workloads, require_workloads
from regressgate.config.project import find_project
from regressgate.gate.context import open_context
from regressgate.gate.selfcheck import Selfcheck, selfcheck
from regressgate.model.report import FAILURES
from regressgate.plugin.progress import show_progress
from regressgate.report import escape, units
from regressgate.report.tables import text_table


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ids", nargs="*", metavar="ID", help="workloads (default: all that are enabled)")


def run(args: argparse.Namespace) -> int:
    project = find_project().also_searching(args.ids)
    catalog = load_workloads(project)
    require_workloads(project, catalog)
    selected = catalog.select(args.ids)
    with (
        show_progress() as progress,
        open_context(project, progress, declared=len(catalog.enabled)) as context,
    ):
        checks = list(selfcheck(context, selected))
    print("\n\n".join(map(_describe, checks)))
    return FAILED if any(check.comparison.verdict in FAILURES for check in checks) else PASSED


def _describe(check: Selfcheck) -> str:
    comparison = check.comparison
    if not check.sights:
        return escape.lines(f"{comparison.id}: {comparison.verdict}: {comparison.reason}")
    headers = ["row", "noise of a pair", "smallest change seen in budget", "threshold", "time to see that"]
    cells = [
        [
            escape.line(escape.clip(sight.name, 64)),
            *map(units.percent, (sight.noise, sight.smallest, sight.threshold)),
            f"{sight.seconds:,.0f} s",
        ]
        for sight in check.sights
    ]
    verdict = f"{comparison.verdict} against itself in {comparison.samples} pairs, {comparison.seconds:.1f} s"
    advice = [*comparison.notes, *(check.advice or ["Every threshold can be seen here: change nothing."])]
    table = text_table(headers, cells, "table", left=(0,))
    return "\n".join([escape.line(f"{comparison.id}: {verdict}"), table, *map(escape.line, advice)])
