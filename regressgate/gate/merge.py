"""Joins the reports of a run's shards into one verdict."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from regressgate.gate.publish import make_folder
from regressgate.model.errors import RegressgateError
from regressgate.model.notes import TracesLost
from regressgate.model.report import Comparison, Report, conclude
from regressgate.report.comparison import noted
from regressgate.store.reports import REPORT_FILE, SIDES, find_trace, keep_trace, load_report


def merge_folders(folders: Sequence[Path], output: Path) -> Report:
    """Each folder holds a report, or folders that do. One that holds none fails the merged report."""
    reports, errors = [], []
    for folder in _report_folders(folders, output):
        try:
            reports.append(_with_traces_in(output, load_report(folder), folder))
        except RegressgateError as error:
            errors.append(str(error))
    merged = merge_reports(reports)
    return conclude(replace(merged, errors=(*merged.errors, *errors)))


def merge_reports(reports: Sequence[Report]) -> Report:
    """It fails unless the reports are all the shards of one run, each once."""
    if not reports:
        return Report(errors=("No shard left a report. See why the shards' jobs ended.",))
    reports = sorted(reports, key=lambda report: report.shard or (0, 0))
    workloads = sorted((each for report in reports for each in report.workloads), key=lambda each: each.id)
    errors = [*_shard_errors(reports), *_run_errors(reports)]
    twice = [name for name, times in Counter(workload.id for workload in workloads).items() if times > 1]
    if twice and not errors:
        errors.append(f"Workload '{twice[0]}' is in more than one report. Merge each shard once.")
    errors += [error for report in reports for error in report.errors]
    if not workloads and not errors:
        errors.append("No shard judged a workload. Check the selection that the shards were given.")
    bases = _distinct(report.base_commit for report in reports)
    machines = _distinct(each for report in reports for each in report.machines or [report.machine])
    merged = replace(
        reports[0],
        shard=None,
        base_commit=bases[0] if len(bases) == 1 else None,
        dirty=any(report.dirty for report in reports),
        strict=any(report.strict for report in reports),
        complete=all(report.complete for report in reports),
        machine="; ".join(machines) or None,
        machines=machines,
        errors=_distinct(errors),
        notes=_distinct(note for report in reports for note in report.notes),
        edits=_distinct(edit for report in reports for edit in report.edits),
        workloads=tuple(workloads),
    )
    return conclude(merged)


def _with_traces_in(output: Path, report: Report, folder: Path) -> Report:
    """The report, with its traces copied from its folder. One that is lost costs only a note."""

    def carried(workload: Comparison) -> Comparison:
        kept: list[str | None] = [None, None]
        for at, name in enumerate(workload.traces):
            with contextlib.suppress(OSError):
                if name and (trace := find_trace(folder, name)):
                    make_folder(output)
                    kept[at] = keep_trace(trace, output, workload.id, SIDES[at])
        is_lost = any(name and not new for name, new in zip(workload.traces, kept, strict=True))
        workload = replace(workload, traces=(kept[0], kept[1]))
        return noted(workload, TracesLost()) if is_lost else workload

    return replace(report, workloads=tuple(map(carried, report.workloads)))


def _report_folders(folders: Sequence[Path], output: Path) -> Iterator[Path]:
    """An earlier merge's output is left out, so that `merge * -o merged` can be run twice."""

    def is_input(folder: Path) -> bool:
        return folder.resolve() != output.resolve() or _is_shard(folder)

    for folder in folders:
        inner = sorted(path.parent for path in folder.glob(f"*/{REPORT_FILE}"))
        is_report = (folder / REPORT_FILE).exists() and is_input(folder)
        yield from filter(is_input, [folder] if is_report or not inner else inner)


def _is_shard(folder: Path) -> bool:
    try:
        return load_report(folder).shard is not None
    except RegressgateError:
        return False


def _shard_errors(reports: Sequence[Report]) -> Iterator[str]:
    splits = {report.shard[1] if report.shard else 1 for report in reports}
    if len(splits) > 1:
        sizes = " and ".join(map(str, sorted(splits)))
        yield f"The reports come from runs of {sizes} shards. Give every shard the same N in K/N."
        return
    size = splits.pop()
    seen = Counter(report.shard[0] for report in reports if report.shard)
    missing = [str(number) for number in range(1, min(size, 1000) + 1) if seen and number not in seen]
    if missing:
        which = f"Shard {missing[0]} of {size} is" if len(missing) == 1 else ""
        which = which or f"Shards {', '.join(missing)} of {size} are"
        yield f"{which} missing, so some workloads were not judged. Run that part again."
    for number in (number for number, times in seen.items() if times > 1):
        yield f"Shard {number} of {size} was given twice. Merge each shard once."


def _run_errors(reports: Sequence[Report]) -> Iterator[str]:
    # Against baselines, each workload has a base commit of its own.
    paired = [report for report in reports if report.mode == "paired" and report.against != "@baseline"]
    facts: dict[str, list[tuple[Report, str | None]]] = {
        "come from different commits": [(report, report.head_commit or "none") for report in reports],
        "were compared with different commits": [(report, report.base_commit) for report in paired],
        "ran in different modes": [
            (report, "@baseline" if report.against == "@baseline" else report.mode) for report in reports
        ],
    }
    for problem, values in facts.items():
        first = {value: report for report, value in reversed(values) if value}
        if len(first) > 1:
            places = sorted(
                (f"shard {report.shard[0]}: " if report.shard else "") + value[:10]
                for value, report in first.items()
            )
            yield f"The shards {problem} ({', '.join(places)}). Run them all again."


def _distinct(texts: Iterable[str | None]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, texts)))
