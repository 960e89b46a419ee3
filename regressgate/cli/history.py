"""`regressgate history [ID...]`. With `--record` it imports only the light dependencies."""

import argparse
import sys
from pathlib import Path

from regressgate.cli import PASSED
from regressgate.cli.arguments import positive
from regressgate.git.commands import find_top
from regressgate.history.model import HISTORY_FORMAT
from regressgate.history.store import DEFAULT_STORE, add_run, push_runs, runs_in
from regressgate.model.errors import RegressgateError
from regressgate.report import escape, units
from regressgate.store.files import write_text

_USUAL_COMMITS = 200
_USUAL_ROWS = 8


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("ids", nargs="*", metavar="ID", help="workloads (default: all that were recorded)")
    add("--record", type=Path, metavar="REPORT_DIR", help="add this run instead of showing any")
    place = parser.add_mutually_exclusive_group()
    place.add_argument("--store", type=Path, metavar="DIR", help=f"the folder (default: {DEFAULT_STORE}/)")
    place.add_argument("--branch", metavar="NAME", help="a git branch instead; --record pushes it to origin")
    add("--last", type=positive, metavar="N", help=f"read the last N commits (default: {_USUAL_COMMITS})")
    add("--html", type=Path, metavar="FILE", help="also write a page of plots")
    add("--format", choices=("table", "json"))


def run(args: argparse.Namespace) -> int:
    if args.record is None:
        _show(args)
    elif args.ids or args.last or args.html or args.format:
        raise RegressgateError("--record adds a run and shows nothing. Give it only --store or --branch.")
    else:
        _record(args)
    return PASSED


def _record(args: argparse.Namespace) -> None:
    if args.branch is not None:
        top = find_top(Path.cwd())
        if top is None:
            raise RegressgateError("--branch needs a git repository. Run in one, or use --store.")
        runs = runs_in(args.record, top, fetch=True)
        added, place = push_runs(top, args.branch, runs) if runs else 0, f"the branch {args.branch} on origin"
    else:
        store = args.store or _root() / DEFAULT_STORE
        runs = runs_in(args.record, Path.cwd())
        added, place = sum(add_run(store, run) for run in runs), str(store)
    if not runs:
        print("The change reached no workload, so there is nothing to record.")
        return
    what = f"{units.counted(sum(len(run.workloads) for run in runs), 'workload')} at {runs[0].commit[:10]}"
    print(escape.line(f"Recorded {what} in {place}." if added else f"This run is in {place} already."))


def _show(args: argparse.Namespace) -> None:
    from regressgate.cli.arguments import print_json
    from regressgate.history.text import history_text
    from regressgate.history.timelines import read_history

    timelines, problems = read_history(
        _root(), args.ids, store=args.store, branch=args.branch, commits=args.last or _USUAL_COMMITS
    )
    notes = [f"Left out {problem}" for problem in problems]
    for note in notes:
        print(escape.line(f"regressgate: warning: {note}"), file=sys.stderr)
    if args.html:
        from regressgate.history.page import history_html

        write_text(args.html, history_html(timelines, notes))
    if args.format == "json":
        print_json({"format": HISTORY_FORMAT, "notes": notes, "workloads": timelines})
    else:
        blocks = "utf" in (sys.stdout.encoding or "").lower()
        print(history_text(timelines, rows=None if args.ids else _USUAL_ROWS, blocks=blocks))


def _root() -> Path:
    from regressgate.config.project import find_project

    return find_project().root
