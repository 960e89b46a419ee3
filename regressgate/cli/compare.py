"""`regressgate compare ID ID`: the second's rules judge, and a different output is only a note."""

import argparse
from dataclasses import replace

from regressgate.cli import FAILED, PASSED
from regressgate.cli.arguments import add_format, formatted
from regressgate.compare.findings import Judgement
from regressgate.gate.context import find_workloads, open_context, preflight
from regressgate.gate.run import judge_pairs
from regressgate.measure.machine import this_machine
from regressgate.measure.sampler import Sampler
from regressgate.model.errors import WorkloadError
from regressgate.model.report import Report, conclude
from regressgate.plugin.progress import show_progress
from regressgate.report.comparison import to_comparison
from regressgate.stats.stopping import PAIRS_TO_REGRESS


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="ID", help="the workload that is taken as base")
    parser.add_argument("second", metavar="ID", help="the workload that is judged against it")
    add_format(parser)


def run(args: argparse.Namespace) -> int:
    project, catalog = find_workloads([args.first, args.second])
    first, second = catalog.one(args.first), catalog.one(args.second)
    with show_progress() as progress, open_context(project, progress) as context:
        preflight(context, [first, second])
        try:
            sides = [replace(context.sides.head(workload), label=workload.id) for workload in (first, second)]
            sampler = Sampler(context.workers, sides)
            judgement = judge_pairs(context, sampler, first_look=PAIRS_TO_REGRESS, output_may_differ=True)
        except WorkloadError as error:
            judgement = Judgement.of_error(error)
    report = Report(mode="traces", labels=(first.id, second.id), machine=str(this_machine()))
    report = conclude(replace(report, workloads=(to_comparison(second.id, judgement),)))
    print(formatted(report, args.format))
    return PASSED if report.passed else FAILED
