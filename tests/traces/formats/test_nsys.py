"""The exports and reports of Nsight Systems, against each other."""

import csv
import gzip
import os
import shutil
import subprocess
import sys

import pytest

from regressgate.traces.source import (
    CutShortError,
    DamagedTraceError,
    TraceOptionError,
    UnreadableTraceError,
)
from tests.traces.samples import content, need, read, refusal, rows, written


def nsys_says():
    records = csv.DictReader(content("nsys-sum.csv").decode().splitlines())
    return {r["Range"].partition(":")[2]: (int(r["Instances"]), int(r["Total Time (ns)"])) for r in records}


@pytest.mark.parametrize(
    "name",
    ["nsys.sqlite.gz", "nsys.jsonl", "nsys-sum.csv", "nsys-sum.tsv", "nsys-table.txt", "nsys-console.txt"],
)
def test_nsys_forms_agree_and_leave_out_the_wrappers(name):
    says = nsys_says()
    assert rows(read(name)) == {text: row for text, row in says.items() if not text.startswith("Batch-")}
    assert rows(read(name, by="op"))["MatMul"] == (8, says["MatMul.0(q)"][1] + says["MatMul.1(k)"][1])


def test_nsys_stats_in_another_unit_or_as_a_trace():
    count, ns = nsys_says()["Relu.2(act)"]
    assert rows(read("nsys-sum-ms.csv"))["Relu.2(act)"] == (count, pytest.approx(ns, abs=50))
    assert rows(read("nsys-trace.csv"))["Relu.2(act)"] == (count, ns)


@pytest.mark.parametrize("name", ["nsys.sqlite.gz", "nsys.jsonl"])
def test_nsys_figures_per_iteration(name, wording):
    calls = csv.DictReader(content("nsys-trace.csv").decode().splitlines())
    times = [int(call["Duration (ns)"]) for call in calls if call["Name"] == ":Relu.2(act)"]
    warm = rows(read(name, by="op", warmup=1, iterations=3))
    assert (warm["Relu"], warm["MatMul"][0], len(warm)) == ((1, sum(times[1:]) / 3), 2, 2)
    assert rows(read(name, by="op", iterations=4))["Relu"] == (1, sum(times) / 4)
    wording(refusal(TraceOptionError, name, warmup=1, iterations=9))


def test_sums_have_no_warm_up_to_leave_out(wording):
    assert rows(read("nsys-sum.csv", iterations=4))["Relu.2(act)"][0] == 1
    wording(refusal(TraceOptionError, "nsys-sum.csv", warmup=1))


def test_a_report_is_read_through_nsys(tmp_path, monkeypatch, wording):
    nsys = need("nsys", shutil.which(os.environ.get("REGRESSGATE_NSYS", "nsys")))
    program = "import nvtx\nfor _ in range(3):\n    with nvtx.annotate('work'): sum(range(1000))"
    options = ["-t", "nvtx", "-s", "none", "--cpuctxsw=none", "-o", tmp_path / "run"]
    subprocess.run(
        [nsys, "profile", *options, sys.executable, "-c", program], check=True, capture_output=True
    )
    report = (tmp_path / "run.nsys-rep").read_bytes()
    profile = read(written(tmp_path / "packed", gzip.compress(report)))
    assert (profile.source, rows(profile)["work"][0], profile.notes) == ("nsys-rep", 3, ())
    wording(
        refusal(DamagedTraceError, written(tmp_path / "half", report[: len(report) // 2])),
        foreign=r"(?<=newer nsys: ).*",
    )
    monkeypatch.setenv("REGRESSGATE_NSYS", str(tmp_path / "absent"))
    wording(refusal(UnreadableTraceError, tmp_path / "run.nsys-rep"))


def test_a_summary_without_its_many_small_rows_is_noticed(tmp_path, wording):
    lines = ["Time (%),Total Time (ns),Instances,Name", "80.0,80000,1,gemm"]
    lines += [f"0.1,100,1,small{number}" for number in range(200)]
    assert len(read(written(tmp_path / "whole", "\n".join(lines))).ops) == 201
    wording(refusal(CutShortError, written(tmp_path / "cut", "\n".join(lines[:-70]))))


def test_a_second_table_of_kernels_is_not_dropped_in_silence(tmp_path, wording):
    table = "Time (%),Total Time (ns),Instances,Name\n100.0,{},1,gemm\n\nProcessing [b] with [c]\n".format
    assert read(written(tmp_path / "same", table(5) + table(5))).notes == ()
    wording(*read(written(tmp_path / "ranks", table(5) + table(9))).notes)


def test_a_combined_summary_tells_kernels_from_calls_by_category(tmp_path):
    report = "Time (%),Total Time (ns),Instances,Category,Operation\n"
    report += "50,5,1,CUDA_KERNEL,cuApplyLayerNorm\n50,5,1,CUDA_API,cudaLaunchKernel\n"
    assert rows(read(written(tmp_path / "report", report))) == {"cuApplyLayerNorm": (1, 5)}
