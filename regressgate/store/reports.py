"""`report.json`."""

from dataclasses import replace
from pathlib import Path

from regressgate.model.errors import RegressgateError
from regressgate.model.report import REPORT_FORMAT, Report
from regressgate.store.files import read_json, write_json

REPORT_FILE = "report.json"


def save_report(folder: Path, report: Report) -> None:
    write_json(folder / REPORT_FILE, report)


def load_report(folder: Path) -> Report:
    if folder.is_file():
        raise RegressgateError(f"{folder} is a file. Name the folder that holds {REPORT_FILE}.")
    report = read_json(
        folder / REPORT_FILE, Report, REPORT_FORMAT, "Run `pytest --regressgate` to write one."
    )
    joined = (report.machine or "").split("; ")
    if len(joined) > 1 and not report.machines:  # merged before `machines` was a field
        return replace(report, machines=tuple(joined))
    return report
