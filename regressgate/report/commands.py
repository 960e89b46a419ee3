"""The commands that a report offers, quoted for a POSIX shell."""

import shlex

from regressgate.model.acceptance import TOTAL, measured_limits
from regressgate.model.report import Comparison, Report

_MOST_NAMED_OPS = 10
_REPORT_DIR = "REPORT_DIR"
_REASON = ("--reason", "why this is worth it")


def next_steps(comparison: Comparison, report: Report) -> list[tuple[str, str]]:
    """What to do about a verdict: each step's purpose, and its command."""
    verdict = comparison.verdict
    if report.mode == "traces":
        return []
    steps = []
    if verdict in ("regressed", "wrong-output", "error", "inconclusive"):
        steps.append(("Reproduce", _reproduce(comparison, report)))
    if verdict == "regressed":
        steps.append(("Profile", _command("profile", comparison.id)))
        accept = accept_command(comparison)
        hint = f" ({_REPORT_DIR} is this report's folder or artifact)" * (f"--from {_REPORT_DIR}" in accept)
        steps.append((f"Accept{hint}", accept))
    update = _command("update-baseline", comparison.id)
    if verdict == "wrong-output":
        steps.append(("If the new result is right", update))
    elif report.mode == "stored" or report.against == "@baseline":
        purposes = {
            "regressed": "Or update the baseline",
            "improved": "Keep the gain",
            "stale": "Update the baseline",
            "untimed": "Store times for this hardware",
            "new": "Store a baseline",
        }
        steps += [(purposes[verdict], update)] if verdict in purposes else []
    return steps


def accept_command(comparison: Comparison) -> str:
    """It carries the sizes that this run measured, since the reader's machine would measure others."""
    limits = measured_limits(comparison).rows
    largest = sorted(limits, key=lambda name: -limits[name])
    # Only the total's limit may stand for every row: an op's would accept as much in all the others.
    up_to = limits.get(TOTAL, 0.0)
    named = [name for name in largest if limits[name] > up_to]
    if len(named) > _MOST_NAMED_OPS or not all(name.isprintable() and len(name) <= 200 for name in named):
        return _command("accept", comparison.id, "--from", _REPORT_DIR, *_REASON)
    options = ["--up-to", f"{up_to:.0%}"]
    for name in named:
        rule = f"{name}={limits[name]:.0%}"
        options += [f"--op={rule}"] if name.startswith("-") else ["--op", rule]
    return _command("accept", comparison.id, *options, *_REASON)


def _reproduce(comparison: Comparison, report: Report) -> str:
    words = ["pytest", "--regressgate"]
    if report.mode == "paired":
        against = report.against if report.against == "@baseline" else report.base_commit or report.against
        words += [f"--regressgate-against={against}"] if against else []
    if comparison.file:
        is_node_id = comparison.id.partition("::")[0] == comparison.file  # a benchmark test's is
        words.append(comparison.id if is_node_id else f"{comparison.file}::{comparison.id}")
    return shlex.join(words)


def _command(name: str, workload_id: str, *options: str) -> str:
    words = [*options, "--", workload_id] if workload_id.startswith("-") else [workload_id, *options]
    return shlex.join(["regressgate", name, *words])
