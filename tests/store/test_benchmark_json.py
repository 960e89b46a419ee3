import csv
import json
import subprocess
import sys

import pytest

from regressgate.model.report import Comparison, Report
from regressgate.store.reports import save_totals
from regressgate.traces import read_trace

TEST = "tests/test_é.py::TestSort::test_sort[a::b]"
REPORT = Report(
    base_commit="b" * 40,
    head_commit="c" * 40,
    workloads=(
        Comparison(id="mps", verdict="regressed", totals=((1e6, 2e6, 3e6), (4e6, 5e6, 9e6))),
        Comparison(id=TEST, verdict="new", totals=((), (7e3,))),
        Comparison(id="crashed", verdict="error"),
    ),
)


def test_pytest_benchmark_compares_the_two_sides(tmp_path):
    save_totals(tmp_path, REPORT)
    command = ["compare", "totals-base.json", "totals-head.json", "--csv=table", "--columns=median,rounds"]
    done = subprocess.run(
        [sys.executable, "-X", "utf8", "-m", "pytest_benchmark", *command], cwd=tmp_path, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    assert b"test_sort[a::b]" in done.stdout
    rows = csv.DictReader((tmp_path / "table.csv").read_text(encoding="utf-8").splitlines())
    assert sorted((row["name"], float(row["median"]), int(row["rounds"])) for row in rows) == [
        ("mps", pytest.approx(2e-3), 3),
        ("mps", pytest.approx(5e-3), 3),
        (TEST, pytest.approx(7e-6), 1),
    ]


def test_each_side_names_its_commit_and_no_host(tmp_path):
    save_totals(tmp_path, REPORT)
    base, head = (json.loads((tmp_path / f"totals-{side}.json").read_bytes()) for side in ("base", "head"))
    assert (base["commit_info"]["id"], head["commit_info"]["id"]) == ("b" * 40, "c" * 40)
    assert head["machine_info"]["node"] == ""


def test_our_own_reader_takes_the_file(tmp_path):
    save_totals(tmp_path, REPORT)
    assert {op.name: op.median for op in read_trace(tmp_path / "totals-head.json").ops} == {
        "mps": 5e6,
        TEST: 7e3,
    }


def test_an_earlier_run_leaves_no_times_behind(tmp_path):
    save_totals(tmp_path, REPORT)
    save_totals(tmp_path, Report(complete=False))
    assert list(tmp_path.iterdir()) == []
