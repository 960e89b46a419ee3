"""`regressgate accept ID --reason TEXT`."""

import argparse
import sys
from pathlib import Path

from regressgate.cli import PASSED
from regressgate.config.quantities import flag_percent
from regressgate.gate.accept import limits_from_report, record_acceptance
from regressgate.gate.context import find_workloads
from regressgate.gate.publish import DEFAULT_FOLDER
from regressgate.model.acceptance import Limits
from regressgate.model.errors import RegressgateError
from regressgate.report import escape, wording
from regressgate.store.reports import REPORT_FILE, load_report


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("id", metavar="ID", help="a workload, or the name of a whole matrix")
    add("--reason", required=True, metavar="TEXT", help="why it is worth it; reviewers see this")
    add(
        "--from",
        dest="report",
        type=Path,
        metavar="REPORT_DIR",
        help=f"take the size from this report (default: the last one, in {DEFAULT_FOLDER}/)",
    )
    add("--up-to", metavar="PERCENT", help="accept this much on any op, group or total")
    add(
        "--op",
        action="append",
        default=[],
        metavar="NAME=PERCENT",
        help="accept this much on one row, or as 'NAME (memory)' on an op's bytes; repeatable",
    )


def run(args: argparse.Namespace) -> int:
    if not args.reason.strip():
        raise RegressgateError("--reason is empty. Tell the reviewers why the slowdown is worth it.")
    given = _given_limits(args.up_to, args.op)
    if given and args.report:
        raise RegressgateError("--from gives the size, and so do --up-to and --op. Use one or the other.")
    project, catalog = find_workloads([args.id])
    ids = [workload.id for workload in catalog.select([args.id])]
    if given:
        limits = dict.fromkeys(ids, given)
    else:
        folder = args.report or project.root / DEFAULT_FOLDER
        if not (folder / REPORT_FILE).is_file():
            raise RegressgateError(
                f"{folder} holds no {REPORT_FILE} to take the size from. Run `pytest --regressgate`, "
                "name a report's folder with --from, or give the size with --up-to 15%."
            )
        limits = limits_from_report(load_report(folder), ids)
    for workload_id, limit in limits.items():
        path = record_acceptance(project, workload_id, args.reason, limit)
        print(escape.line(f"{project.shown(path)} accepts {wording.limits(limit)}."))
    print("Commit it with the change.", file=sys.stderr)
    return PASSED


def _given_limits(up_to: str | None, ops: list[str]) -> Limits | None:
    rows = {}
    for rule in ops:
        name, _, size = rule.rpartition("=")
        if not name:
            raise RegressgateError(f"--op '{rule}' needs a name and a size. Write it like aten::addmm=40%.")
        rows[name] = flag_percent("--op", size)
    if up_to is None:
        return Limits(rows=rows) if rows else None
    return Limits(flag_percent("--up-to", up_to), rows)
