"""`regressgate compare ID ID`."""

import argparse

from regressgate.cli import FAILED, PASSED
from regressgate.cli.arguments import add_format, formatted
from regressgate.config.load import load_workloads, require_workloads
from regressgate.config.project import find_project
from regressgate.gate.compare import compare_workloads
from regressgate.gate.context import open_context
from regressgate.plugin.progress import show_progress


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="ID", help="the workload that is taken as base")
    parser.add_argument("second", metavar="ID", help="the workload that is judged against it")
    add_format(parser)


def run(args: argparse.Namespace) -> int:
    project = find_project().also_searching([args.first, args.second])
    catalog = load_workloads(project)
    require_workloads(project, catalog)
    first, second = catalog.one(args.first), catalog.one(args.second)
    with show_progress() as progress, open_context(project, progress) as context:
        report = compare_workloads(context, first, second)
    print(formatted(report, args.format))
    return PASSED if report.passed else FAILED
