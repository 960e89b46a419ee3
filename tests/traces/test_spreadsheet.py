"""CSV reports after a trip through a spreadsheet."""

import csv
import io

import pytest

from regressgate.traces.source import (
    DamagedTraceError,
    TraceOptionError,
)
from tests.traces.samples import read, refusal, rows, written

HEADER = ["Time (%)", "Total Time (ms)", "Instances", "Name"]
RECORDS = [["99.9", "1234.5", "1275", "gemm<a, b>"], ["0.1", "1.234", "3", "café"]]
READ = {"gemm<a, b>": (1275, 1_234_500_000), "café": (3, 1_234_000)}


def text(records, delimiter=",", ending="\r\n"):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter, lineterminator=ending).writerows(records)
    return file.getvalue()


def spelled(*numbers):
    return [HEADER, *([*cells, record[3]] for cells, record in zip(numbers, RECORDS, strict=True))]


SAVED = {
    "decimal comma": text(spelled(["99,9", "1234,5", "1275"], ["0,1", "1,234", "3"]), ";"),
    "thousands dot": text(spelled(["99,9", "1.234,5", "1.275"], ["0,1", "1,234", "3"]), ";"),
    "thousands comma": text(spelled(["99.9", "1,234.5", "1,275"], ["0.1", "1.234", "3"])),
    "thousands space": text(spelled(["99,9 %", "1\u202f234,5", "1\xa0275"], ["0,1 %", "1,234", "3"]), "\t"),
    "exponent": text(spelled(["99.9", "1.2345E+03", "1275"], ["0.1", "1.234", "3"])),
    "title and empty rows": "sep=,\r\n" + text([["Run 3"], [], HEADER, RECORDS[0], [], [""] * 4, RECORDS[1]]),
    "moved columns": text([["", *record[::-1], "", ""] for record in (HEADER, *RECORDS)]),
    "upper case": text([[title.upper() for title in HEADER], *RECORDS]),
    "lower case": text([[title.lower() for title in HEADER], *RECORDS]),
    "old mac": text([HEADER, *RECORDS], ending="\r"),
    "windows-1252": text([HEADER, *RECORDS]).encode("cp1252"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_saved_report_reads_the_same(tmp_path, form):
    assert rows(read(written(tmp_path / "report.csv", SAVED[form])), "kernel") == READ


@pytest.mark.parametrize("cell", ["1,234", "#REF!", "-5"])
def test_an_ambiguous_or_wrong_number_is_not_guessed(tmp_path, cell, wording):
    path = written(tmp_path / "report.csv", text([HEADER, ["100", cell, "1", "gemm"]], ";"))
    error = refusal(DamagedTraceError, path)
    assert f"'{cell}'" in str(error)
    wording(error)


def test_pyprofs_report_with_a_title_and_a_sum(tmp_path, wording):
    records = [["gemm", "fprop", "6.624"], ["gemm", "bprop", "1.000"], ["add", "bprop", "376"]]
    saved = text([["Run 3"], ["Kernel", "direction", "SIL(NS)"], *records, ["Total", "", "8.000"]], ";")
    path = written(tmp_path / "report.csv", saved)
    assert rows(read(path)) == {"gemm": (2, 7624), "add": (1, 376)}
    assert rows(read(path, by="direction")) == {"forward": (1, 6624), "backward": (2, 1376)}
    wording(*read(path).notes)
    wording(refusal(TraceOptionError, path, by="op"))


def test_a_gpu_trace_tells_copies_from_kernels(tmp_path):
    records = [[1, 50, 4, "gemm"], [60, 70, 4, "gemm"], [200, 9, "", "[CUDA memcpy Host-to-Device]"]]
    profile = read(
        written(tmp_path / "t.csv", text([["Start (ns)", "Duration (ns)", "GrdX", "Name"], *records]))
    )
    assert rows(profile, "kernel") == {"gemm": (2, 120)}
    assert rows(profile, "memory") == {"[CUDA memcpy Host-to-Device]": (1, 9)}
