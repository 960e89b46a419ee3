"""Tests the total, the planned rows and the user's groups, each with its share of the false alarms."""

from dataclasses import dataclass, replace

from regressgate.compare.diff import Diff
from regressgate.compare.plan import Planned, plan_rows
from regressgate.compare.timing import TimeTest
from regressgate.model.profile import OpId
from regressgate.model.report import Row


@dataclass(frozen=True)
class TimedRows:
    total: Row
    ops: dict[OpId, Row]
    groups: tuple[Row, ...]  # the user's
    sums: tuple[Row, ...] = ()  # of the ops that are judged together
    suspect: bool = False


def time_rows(diff: Diff, test: TimeTest | None, alpha: float) -> TimedRows:
    """`alpha` is the workload's share of the false alarms. Without a test the rows get no verdict."""
    ops = {op: diff.op_row(op) for op in diff.ops}
    ops |= {op: replace(ops[op], verdict="ignored") for op in diff.ignored}
    groups = [
        (diff.row(name, diff.matching(g.time or g.count), diff.matching(g.count or g.time)), g)
        for name, g in diff.rules.groups.items()
    ]
    if test is None:
        return TimedRows(diff.total_row(), ops, tuple(row for row, _ in groups))

    planned = list(plan_rows(diff))
    alpha /= 2  # half for the total, which matters most, and half shared by the rest
    row_alpha = alpha / max(len(planned) + len(groups), 1)
    timings = [test.test(None, diff.rules.threshold, alpha)]
    total = timings[0].fill(diff.total_row())
    sums = []
    for plan in planned:
        peers = [other.members for other in planned if other.steady and other is not plan]
        timings.append(test.test(plan.members, plan.threshold, row_alpha, peers, plan.slack(diff)))
        if plan.sum_name is None:
            ops[plan.members[0]] = timings[-1].fill(ops[plan.members[0]])
        else:
            sums.append(timings[-1].fill(diff.row(plan.sum_name, plan.members)))
            ops |= _members_of(sums[-1], plan, diff, ops)
    group_rows = []
    for row, group in groups:
        if row.base:
            threshold = diff.rules.threshold if group.threshold is None else group.threshold
            members = diff.matching(group.time or group.count)
            peers = [plan.members for plan in planned if plan.steady and not set(plan.members) & set(members)]
            timings.append(test.test(members, threshold, row_alpha, peers))
        group_rows.append(timings[-1].fill(row) if row.base else row)
    return TimedRows(total, ops, tuple(group_rows), tuple(sums), any(timing.suspect for timing in timings))


def _members_of(whole: Row, plan: Planned, diff: Diff, ops: dict[OpId, Row]) -> dict[OpId, Row]:
    """The ops of a sum. When it regressed, the one that added the most time is named."""
    rows = {op: replace(ops[op], judged_in=whole.name) for op in plan.members}
    if whole.verdict == "regressed":
        worst = max(plan.members, key=lambda op: diff.times[op][1] - diff.times[op][0])
        rows[worst] = replace(rows[worst], verdict="regressed")
    return rows
