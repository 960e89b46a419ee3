"""`regressgate bisect ID --good REF [--bad REF]`."""

import argparse
from dataclasses import replace

from regressgate.bisect.result import bisection_text
from regressgate.bisect.run import bisect
from regressgate.cli import FAILED, PASSED
from regressgate.cli.arguments import print_json
from regressgate.config.project import find_project
from regressgate.config.quantities import parse_percent
from regressgate.gate.context import declared_workloads, open_context
from regressgate.model.errors import RegressgateError
from regressgate.model.workload import Workload
from regressgate.plugin.progress import show_progress


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="one workload")
    parser.add_argument("--good", required=True, metavar="REF", help="a commit at which it was fast")
    parser.add_argument("--bad", default="HEAD", metavar="REF", help="a later, slow one (default: HEAD)")
    parser.add_argument(
        "--op", metavar="NAME", help="the row to follow (default: the clearest that regressed)"
    )
    parser.add_argument(
        "--threshold", metavar="PERCENT", help="how much slower bad must be (default: the workload's)"
    )
    parser.add_argument("--format", choices=("table", "json"), default="table")
    parser.epilog = "Exit status: 0 found the commit, 1 found only a range or no slowdown, 2 bad input."


def run(args: argparse.Namespace) -> int:
    project = find_project().also_searching([args.id])
    catalog = declared_workloads(project)
    workload = _with_threshold(catalog.one(args.id), args.threshold)
    with show_progress() as progress, open_context(project, progress) as context:
        result = bisect(context, workload, args.good, args.bad, args.op)
    if args.format == "json":
        print_json(result)
    else:
        print(bisection_text(result))
    return PASSED if result.outcome == "commit" else FAILED


def _with_threshold(workload: Workload, text: str | None) -> Workload:
    """It replaces the workload's own, since a slowdown that crept in has passed that one."""
    try:
        return workload if text is None else replace(workload, threshold=parse_percent(text))
    except RegressgateError as error:
        raise RegressgateError(f"--threshold: {error}") from None
