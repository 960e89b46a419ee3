"""`regressgate update-baseline [ID...]`."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from regressgate.cli import FAILED, PASSED
from regressgate.config.project import Project
from regressgate.gate.context import find_workloads, open_context
from regressgate.gate.update import Update, orphaned_baselines, prune, update_baselines
from regressgate.model.sample import TOTAL_TIME, typical
from regressgate.plugin.progress import show_progress
from regressgate.report import escape, units, wording
from regressgate.report.comparison import to_comparison
from regressgate.report.notes import text_of
from regressgate.report.tables import diff_table
from regressgate.store.baselines import baseline_path

_ROWS = 8


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ids", nargs="*", metavar="ID", help="workloads (default: all that are enabled)")
    parser.add_argument("--prune", action="store_true", help="also remove baselines whose workload is gone")
    parser.add_argument("--baselines", type=Path, metavar="DIR", help="store them here instead")


def run(args: argparse.Namespace) -> int:
    project, catalog = find_workloads(args.ids)
    project = replace(project, baselines=args.baselines.resolve()) if args.baselines else project
    selected = catalog.select(args.ids)
    for note in catalog.notes:
        print(f"regressgate: {escape.line(text_of(note))}", file=sys.stderr)
    with show_progress() as progress, open_context(project, progress) as context:
        updates = list(update_baselines(context, selected))
    print("\n\n".join(_describe(update, project) for update in updates) or "No workload is enabled.")
    for path in prune(project, catalog) if args.prune else ():
        print(f"Removed {project.shown(path)}.")
    for path in orphaned_baselines(project, catalog):
        fix = "Remove it by hand" if args.prune else "--prune removes it"
        print(f"regressgate: no workload goes with {project.shown(path)}. {fix}.", file=sys.stderr)
    failed = any(
        not update.record and update.judgement and update.judgement.verdict == "error" for update in updates
    )
    return FAILED if failed else PASSED


def _describe(update: Update, project: Project) -> str:
    record, comparison = update.record, update.judgement and to_comparison(update.id, update.judgement)
    if record is None:
        assert comparison
        return escape.lines(f"{update.id}: {comparison.verdict}, so nothing was stored: {comparison.reason}")
    samples = record.evidence.samples
    file = project.shown(baseline_path(project.baselines, update.id))
    time = units.quantity(typical(samples, TOTAL_TIME), "ns")
    text = [f"{update.id}: {time} in {len(samples)} processes, stored in {file} for {record.machine}"]
    notes = list(map(text_of, update.remarks))
    if comparison:
        notes += [*comparison.notes, *wording.library_changes(comparison)]
        notes += [comparison.reason or ""] if comparison.verdict == "wrong-output" else []
    text = [escape.line(line) for line in (*text, *(f"  {note}" for note in notes))]
    return "\n".join(
        [*text, *(["", diff_table(comparison, labels=("old", "new"), rows=_ROWS)] if comparison else [])]
    )
