"""pytest-benchmark's saved JSON."""

import json

import pytest

from tests.traces.samples import content, read, written


def test_pytest_benchmark_gives_the_median_of_a_call():
    ops = {op.name: op for op in read("pytest-benchmark.json").ops}
    for saved in json.loads(content("pytest-benchmark.json"))["benchmarks"]:
        op = ops.pop(saved["fullname"])
        assert (op.count, op.median) == (7, pytest.approx(saved["stats"]["median"] * 1e9, abs=0.001))
    assert not ops


def test_one_benchmark_without_a_time_is_a_gap(tmp_path, wording):
    saved = json.loads(content("pytest-benchmark.json"))
    saved["benchmarks"][1]["stats"]["median"] = 0
    wording(*read(written(tmp_path / "saved", json.dumps(saved))).gaps)
