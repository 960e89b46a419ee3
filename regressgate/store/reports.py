"""What a report folder holds as data: `report.json`, the traces, and the totals for pytest-benchmark."""

import contextlib
import json
import platform
import shutil
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from regressgate.model.acceptance import ACCEPTANCE_SUFFIX
from regressgate.model.errors import RegressgateError
from regressgate.model.report import REPORT_FORMAT, Comparison, Report
from regressgate.store.files import file_stem, read_json, write_json, write_text

REPORT_FILE = "report.json"
BASE_FILE, HEAD_FILE = "totals-base.json", "totals-head.json"
SIDES = ("base", "head")

_FOLDER = "traces"
_LAYOUT_OF = "5.1.0"  # pytest-benchmark's format is versioned by the release that wrote it


def save_report(folder: Path, report: Report) -> None:
    write_json(folder / REPORT_FILE, report)


def load_report(folder: Path) -> Report:
    if folder.is_file():
        raise RegressgateError(f"{folder} is a file. Name the folder that holds {REPORT_FILE}.")
    fix = "Run `pytest --regressgate` to write one."
    report = read_json(folder / REPORT_FILE, Report, REPORT_FORMAT, fix)
    joined = (report.machine or "").split("; ")
    if len(joined) > 1 and not report.machines:  # merged before `machines` was a field
        report = replace(report, machines=tuple(joined))
    return replace(report, workloads=tuple(map(_with_note_types, report.workloads)))


def _with_note_types(workload: Comparison) -> Comparison:
    """A report from before `note_types` names the file in each note on an acceptance."""
    types = ("not-accepted" if ACCEPTANCE_SUFFIX in note else "remark" for note in workload.notes)
    return replace(workload, note_types=workload.note_types or tuple(types))


def keep_trace(trace: Path, folder: Path, workload_id: str, side: str) -> str:
    """Copy a trace into the report folder, and return its path from there."""
    name = f"{_FOLDER}/{file_stem(workload_id)}.{side}.json{'.gz' if trace.suffix == '.gz' else ''}"
    (folder / _FOLDER).mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(shutil.SameFileError):
        shutil.copyfile(trace, folder / name)
    return name


def find_trace(folder: Path, name: str) -> Path | None:
    """A report may come from anyone's build, so a path in it counts only inside its own traces folder."""
    with contextlib.suppress(OSError, ValueError, RuntimeError):
        path = (folder / name).resolve()
        if path.parent == folder.resolve() / _FOLDER and path.is_file():
            return path
    return None


def drop_traces(folder: Path) -> None:
    """Remove an earlier run's. Files that are not named as ours stay."""
    for side in SIDES:
        for pattern in (f"*.{side}.json", f"*.{side}.json.gz"):
            for path in (folder / _FOLDER).glob(pattern):
                with contextlib.suppress(OSError):
                    path.unlink()


def save_totals(folder: Path, report: Report) -> None:
    """One file a side, in which a round is a process. A side without times has none, not even an old one."""
    for side, name in enumerate((BASE_FILE, HEAD_FILE)):
        benchmarks = [_benchmark(found, times) for found in report.workloads if (times := found.totals[side])]
        if not benchmarks:
            (folder / name).unlink(missing_ok=True)
            continue
        document = {
            "machine_info": {
                "node": "",  # a host name is private, and differs on every CI run
                "python_implementation": platform.python_implementation(),
                "python_version": platform.python_version(),
                "cpu": {"brand_raw": report.machine or ""},
            },
            "commit_info": {
                "id": (report.base_commit, report.head_commit)[side] or "unversioned",
                "dirty": bool(side) and report.dirty,
            },
            "benchmarks": benchmarks,
            "datetime": datetime.now(timezone.utc).isoformat(),
            "version": _LAYOUT_OF,
        }
        # ASCII, since not every reader opens the file as UTF-8.
        write_text(folder / name, json.dumps(document, indent=1) + "\n")


def _benchmark(comparison: Comparison, totals_ns: Sequence[float]) -> dict[str, Any]:
    from pytest_benchmark.stats import Stats

    stats: Any = Stats()  # type: ignore[no-untyped-call]
    for total_ns in totals_ns:
        stats.update(total_ns / 1e9)
    path, bracket, param = comparison.id.partition("[")
    return {
        "group": None,
        "name": path.rpartition("::")[2] + bracket + param,
        "fullname": comparison.id,
        "params": None,
        "param": param.removesuffix("]") or None,
        "extra_info": {"regressgate_verdict": comparison.verdict},
        "options": {},
        "stats": stats.as_dict() | {"data": stats.data, "iterations": 1},
    }
