"""Two workloads of one checkout, side by side."""

from dataclasses import replace

from regressgate.compare.paired import PAIRS_TO_REGRESS
from regressgate.gate.context import RunContext, preflight, unmeasured
from regressgate.gate.pairs import settle
from regressgate.measure.machine import this_machine
from regressgate.measure.sampler import Sampler
from regressgate.model.errors import WorkloadError
from regressgate.model.report import Report, conclude
from regressgate.model.workload import Workload


def compare_workloads(context: RunContext, first: Workload, second: Workload) -> Report:
    """The first is base. The second's rules judge, and a different output is only a note."""
    preflight(context, [first, second])
    try:
        sides = [replace(context.sides.head(workload), label=workload.id) for workload in (first, second)]
        comparison = settle(
            context, Sampler(context.workers, sides), fewest=PAIRS_TO_REGRESS, output_may_differ=True
        )
    except WorkloadError as error:
        comparison = unmeasured(second, error)
    labels = (first.id, second.id)
    return conclude(
        Report(mode="traces", labels=labels, machine=str(this_machine()), workloads=(comparison,))
    )
