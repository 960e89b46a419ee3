"""`regressgate selfcheck [ID...]`."""

import argparse
import math
from collections.abc import Iterator

from regressgate.cli import FAILED, PASSED
from regressgate.gate.context import find_workloads, open_context
from regressgate.gate.selfcheck import Selfcheck, selfcheck
from regressgate.model.report import FAILURES
from regressgate.plugin.progress import show_progress
from regressgate.report import escape, units
from regressgate.report.comparison import to_comparison
from regressgate.report.notes import text_of
from regressgate.report.tables import text_table


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ids", nargs="*", metavar="ID", help="workloads (default: all that are enabled)")


def run(args: argparse.Namespace) -> int:
    project, catalog = find_workloads(args.ids)
    selected = catalog.select(args.ids)
    declared = catalog.declared(selected)
    with show_progress() as progress, open_context(project, progress, declared=declared) as context:
        checks = list(selfcheck(context, selected))
    print("\n\n".join(map(_describe, checks)))
    return FAILED if any(check.judgement.verdict in FAILURES for check in checks) else PASSED


def _describe(check: Selfcheck) -> str:
    comparison = to_comparison(check.workload.id, check.judgement)
    if not check.rows:
        return escape.lines(f"{comparison.id}: {comparison.verdict}: {comparison.reason}")
    headers = ["row", "noise of a pair", "smallest change seen in budget", "threshold", "time to see that"]
    cells = [
        [
            escape.line(escape.clip(row.name, 64)),
            *map(units.percent, (row.noise, row.smallest, row.threshold)),
            f"{row.seconds:,.0f} s",
        ]
        for row in check.rows
    ]
    verdict = f"{comparison.verdict} against itself in {comparison.samples} pairs, {comparison.seconds:.1f} s"
    advice = [
        *comparison.notes,
        *(list(_advice(check)) or ["Every threshold can be seen here: change nothing."]),
    ]
    table = text_table(headers, cells, "table", left=(0,))
    return "\n".join([escape.line(f"{comparison.id}: {verdict}"), table, *map(escape.line, advice)])


def _advice(check: Selfcheck) -> Iterator[str]:
    total, *others = check.rows
    if check.too_few:
        yield f"{text_of(check.too_few)} Or lower `warmup:`, or shrink the workload."
    if total.smallest > total.threshold:
        yield f"Raise `budget:` to {total.seconds:.0f}s, or `threshold:` to {total.smallest:.0%}."
        if check.workload.threads > 1:
            yield "One thread is steadier than several."
    for row in others:
        if row.smallest > row.threshold:
            percent = math.ceil(row.smallest * 100)
            yield f"Give '{row.name}' a threshold of {percent}% under `ops:`, or raise `min_share:`."
