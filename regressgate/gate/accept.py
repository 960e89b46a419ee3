"""Records a slowdown as intended, and turns `regressed` into `accepted` for as long as that holds."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

from regressgate.config.project import Project, with_own_settings
from regressgate.model.acceptance import Limits, limited_rows, measured_limits, slowdown
from regressgate.model.errors import RegressgateError
from regressgate.model.report import Comparison, Report, Row
from regressgate.report import units, wording
from regressgate.store.acceptances import (
    Acceptance,
    acceptance_path,
    baseline_digest,
    content_digest,
    load_acceptance,
    save_acceptance,
)


def limits_from_report(report: Report, ids: Sequence[str]) -> dict[str, Limits]:
    """The measured slowdowns, with a margin, of those of these workloads that regressed."""
    found = [workload for workload in report.workloads if workload.id in ids]
    slower = [workload for workload in found if workload.verdict in ("regressed", "accepted")]
    if slower:
        return {workload.id: measured_limits(workload) for workload in slower}
    if not found:
        raise RegressgateError(
            f"The report does not hold '{ids[0]}'. Run the gate on it, or give the size with --up-to 15%."
        )
    first = found[0]
    if first.verdict == "wrong-output":
        raise RegressgateError(
            f"'{first.id}' gave a wrong output, which cannot be accepted. If the new result is right, "
            "run `regressgate update-baseline`."
        )
    raise RegressgateError(
        f"In the report '{first.id}' is {first.verdict}, not regressed. If it regressed in CI, name that "
        "report with --from, or give the size with --up-to 15%."
    )


def record_acceptance(project: Project, workload_id: str, reason: str, limits: Limits) -> Path:
    acceptance = Acceptance(
        id=workload_id,
        reason=" ".join(reason.split()),
        limits=limits,
        baseline=baseline_digest(project.baselines, workload_id),
        recorded=datetime.now(timezone.utc).isoformat(timespec="milliseconds"),
    )
    return save_acceptance(project.baselines, acceptance)


def apply_acceptance(comparison: Comparison, project: Project, base_root: Path | None) -> Comparison:
    """`base_root` is the project's root in base's checkout; None when the baseline is what was compared."""
    if comparison.verdict != "regressed":
        return comparison
    try:
        acceptance = load_acceptance(project.baselines, comparison.id)
    except RegressgateError as error:
        return _noted(comparison, f"No slowdown is accepted: {error}")
    if acceptance is None:
        return comparison
    file = project.shown(acceptance_path(project.baselines, comparison.id))
    if lapsed := _lapse(acceptance, project, base_root):
        return _noted(comparison, f"The acceptance in {file} has lapsed: {lapsed}.")

    beyond = [
        (name, row)
        for name, row in limited_rows(comparison)
        if row.verdict in ("regressed", "inconclusive")
        and ((limit := acceptance.limits.of(name)) is None or slowdown(row, comparison) > limit)
    ]
    if excess := [(name, row) for name, row in beyond if row.verdict == "regressed"]:
        sizes = "; ".join(_excess(name, row, comparison, acceptance.limits) for name, row in excess[:3])
        return _noted(comparison, f"This is more than {file} accepts: {sizes}.")
    if not wording.deciding_rows(comparison):
        return _noted(comparison, f"{file} does not apply: no row gives this regression a size.")
    note = f"{file} accepts {wording.limits(acceptance.limits)}."
    if beyond:
        sizes = "; ".join(_excess(name, row, comparison, acceptance.limits) for name, row in beyond[:3])
        doubt = f"Still in doubt, and more than {file} accepts: {sizes}."
        return _noted(replace(comparison, verdict="inconclusive", reason=doubt), note)
    return _noted(replace(comparison, verdict="accepted", reason=acceptance.reason), note)


def _lapse(acceptance: Acceptance, project: Project, base_root: Path | None) -> str | None:
    if base_root is None:
        updated = acceptance.baseline != baseline_digest(project.baselines, acceptance.id)
        return "the baseline has been updated since" if updated else None
    ours = acceptance_path(project.baselines, acceptance.id)
    base = project.moved_to(base_root)
    with contextlib.suppress(RegressgateError):  # the report's edits tell of settings that cannot be read
        base = with_own_settings(base, project.root)
    theirs = acceptance_path(base.baselines, acceptance.id)
    merged = theirs.is_file() and content_digest(theirs) == content_digest(ours)
    return "base holds it too, so it was for an earlier change" if merged else None


def _excess(name: str, row: Row, comparison: Comparison, limits: Limits) -> str:
    limit = limits.of(name)
    allowed = "not named there" if limit is None else f"over its limit of {units.percent(limit)}"
    return f"{name} is {units.percent(slowdown(row, comparison), signed=True)}, {allowed}"


def _noted(comparison: Comparison, *notes: str) -> Comparison:
    return replace(comparison, notes=(*comparison.notes, *notes))
