"""The gate: measures the selected workloads, judges them, and leaves a report on disk whatever happens."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from regressgate.config.load import Catalog
from regressgate.config.project import Project
from regressgate.gate.context import Progress, RunContext, open_context, preflight
from regressgate.gate.edits import describe_edits
from regressgate.gate.explain import with_causes
from regressgate.gate.paired import against_baselines, against_commit, same_libraries_note
from regressgate.gate.publish import publish
from regressgate.gate.stored import against_stored
from regressgate.gate.update import orphaned_baselines
from regressgate.git.commands import changed_files, find_commit, require_commit
from regressgate.measure.machine import this_machine
from regressgate.model.errors import RegressgateError, WorkloadError
from regressgate.model.report import Comparison, Report, conclude
from regressgate.model.workload import Workload
from regressgate.store.baselines import baseline_path
from regressgate.store.reports import drop_traces

AT_BASELINE = "@baseline"
_NAMED = 5


@dataclass(frozen=True)
class Options:
    report_folder: Path
    against: str | None = None
    base_python: str | None = None
    strict: bool = False
    shard: tuple[int, int] | None = None


def blank_report(project: Project, options: Options) -> Report:
    head = find_commit(project.root, "HEAD")
    return Report(
        mode="paired" if options.against else "stored",
        against=options.against,
        head_commit=head,
        dirty=bool(head and changed_files(project.root, head)),
        machine=str(this_machine()),
        strict=options.strict,
        shard=options.shard,
    )


def in_shard(workloads: Sequence[Workload], shard: tuple[int, int]) -> set[str]:
    return set(sorted(workload.id for workload in workloads)[shard[0] - 1 :: shard[1]])


def check(
    project: Project, catalog: Catalog, selected: Sequence[Workload], options: Options, progress: Progress
) -> Report:
    """Bad input and interruptions are raised, after the report has recorded them."""
    report = replace(blank_report(project, options), notes=catalog.notes, complete=False)
    found: dict[str, Comparison] = {}
    declared = len({workload.id for workload in (*catalog.enabled, *selected)})
    drop_traces(options.report_folder)
    try:
        with open_context(project, progress, declared=declared, base_python=options.base_python) as context:
            report = _with_base(report, context, catalog, selected)
            preflight(context, selected)
            for comparison in _comparisons(context, selected, report):
                found[comparison.id] = comparison  # first, in case the explaining is interrupted
                workload = next(each for each in selected if each.id == comparison.id)
                found[comparison.id] = with_causes(
                    context,
                    workload,
                    comparison,
                    options.report_folder,
                    stored=not options.against,
                    done=(len(found) - 1) / len(selected),
                )
            if options.against and not options.base_python:
                commits = {comparison.base_commit for comparison in found.values() if comparison.base_commit}
                report = replace(report, notes=(*report.notes, *same_libraries_note(context, commits)))
        report = replace(report, complete=True)
    except (RegressgateError, OSError) as error:
        report = replace(report, complete=True, errors=(str(error),))
        raise RegressgateError(str(error)) from None
    finally:
        workloads = (
            replace(found[w.id], file=w.file, line=w.lines.get("")) for w in selected if w.id in found
        )
        report = conclude(replace(report, workloads=tuple(workloads)))
        publish(report, options.report_folder)
    return report


def _with_base(report: Report, context: RunContext, catalog: Catalog, selected: Sequence[Workload]) -> Report:
    """The report with what is known of base before anything is measured."""
    project = context.project
    gone = [project.shown(path) for path in orphaned_baselines(project, catalog)]
    note = f"No workload goes with {', '.join(gone)}. `regressgate update-baseline --prune` removes them."
    left_out = _left_out(catalog, selected, report.shard)
    report = replace(report, notes=(*report.notes, *([note] if gone else []), *left_out))
    if not selected and not (report.shard and catalog.enabled):
        return replace(report, errors=("No workload was selected, so nothing was judged.",))
    if report.against and report.against != AT_BASELINE:
        commit = require_commit(project.root, report.against)
        for workload in selected:  # before head's, so that whatever a build leaves outside its tree is head's
            with contextlib.suppress(WorkloadError):
                if workload.build:
                    context.sides.base(workload, commit)
        return replace(
            report, base_commit=commit, edits=describe_edits(project, context.sides.base_project(commit))
        )
    if not any(baseline_path(project.baselines, workload.id).exists() for workload in catalog.workloads):
        problem = (
            f"There is no baseline in {project.shown(project.baselines)}/. Run `regressgate update-baseline`."
        )
        return replace(report, errors=(problem,))
    return report


def _left_out(catalog: Catalog, selected: Sequence[Workload], shard: tuple[int, int] | None) -> Iterator[str]:
    """A path on the command line is enough to leave workloads out, and a pass must not hide that."""
    due = in_shard(catalog.enabled, shard or (1, 1))
    if ids := sorted(due - {workload.id for workload in selected}):
        more = f" and {len(ids) - _NAMED} more" if len(ids) > _NAMED else ""
        yield f"Not selected, so not judged: {', '.join(ids[:_NAMED])}{more}."


def _comparisons(context: RunContext, selected: Sequence[Workload], report: Report) -> Iterator[Comparison]:
    if report.base_commit:
        return against_commit(context, selected, report.base_commit)
    return against_baselines(context, selected) if report.against else against_stored(context, selected)
