"""The public Python functions."""

import errno
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import regressgate
from regressgate import Comparison, Profile, RegressgateError, diff, profile, read_trace, render
from tests.traces.gpu_files import GEMM, training, write_torch
from tests.traces.samples import FILES, cli

ONNX = FILES / "onnxruntime.json"


def test_the_public_names_are_documented():
    manual = (Path(__file__).parents[1] / "docs" / "python.md").read_text(encoding="utf-8")
    for name in regressgate.__all__:
        assert getattr(regressgate, name).__name__ == name and f"`{name}" in manual
    assert not hasattr(regressgate, "compare_captures")


def test_importing_the_package_imports_nothing_else():
    program = "import sys; old = set(sys.modules); import regressgate; print(*set(sys.modules) - old)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["regressgate"]


def test_reading_gives_what_show_prints():
    read = read_trace(str(ONNX), by="node", warmup=1)
    shown = cli("show", ONNX, "--by", "node", "--warmup", 1, "--format", "json").report["ops"]
    assert isinstance(read, Profile)
    assert [(op.name, op.count, op.self_time) for op in read.ops] == [
        (o["name"], o["count"], o["self"]) for o in shown
    ]


def test_a_diff_of_profiles_and_its_table(tmp_path):
    base, head = (
        read_trace(write_torch(tmp_path / str(ns), training(gemm_ns=ns))) for ns in (40_001, 50_001)
    )
    result = diff(base, head, threshold=0.1, domain="kernel", groups={"gemms": "*gemm*"})
    assert isinstance(result, Comparison)
    assert (result.verdict, result.ops[0].name, result.groups[0].base_count) == ("regressed", GEMM, 2)
    assert diff(base, head, threshold="20%", thresholds={GEMM: "30%"}).verdict == "pass"
    assert diff([base, base], (head, head), only=GEMM).total.interval == pytest.approx((0.25, 0.25), abs=1e-4)
    assert re.search(r"gemm<float>.* \+25.0% .* regressed", render(result))
    assert "| old | new |" in render(result, "markdown", labels=("old", "new"))
    assert render(base, "csv", rows=1).count("\n") == 1


def test_a_table_starts_with_what_would_make_it_mislead(wording):
    whole = read_trace(ONNX)
    partial = replace(whole, gaps=("Half is missing.",))
    assert render(partial).startswith("Half is missing.")
    refused = diff(whole, partial)
    assert refused.reason_type == "cannot-compare"
    assert render(refused).startswith(refused.reason)
    wording(refused.reason)


def test_profiling_a_python_function(no_collections):
    calls = []

    def work():
        calls.append(sorted(range(50)))

    ops = {op.name: op.count for op in profile(work, iterations=4, warmup=2, profiler="cprofile").ops}
    assert len(calls) == 6
    assert ops == {
        "test_api.py(work)": 1,
        "<built-in method builtins.sorted>": 1,
        "<method 'append' of 'list' objects>": 1,
    }


def test_profiling_torch_ops_and_seeing_them_grow():
    import torch

    x = torch.ones(64, 64)
    base, head = (
        profile(lambda times=times: [x @ x for _ in range(times)], iterations=3) for times in (1, 3)
    )
    row = next(row for row in diff(base, head).ops if row.name == "aten::mm")
    assert (row.base_count, row.head_count) == (1, 3)


def test_the_functions_own_error_comes_through():
    with pytest.raises(ZeroDivisionError):
        profile(lambda: 1 / 0, warmup=0, profiler="cprofile")
    assert sys.getprofile() is None


@pytest.mark.parametrize(
    "call",
    [
        lambda _: read_trace(FILES / "absent"),
        lambda _: read_trace(ONNX, iterations=0),
        lambda _: read_trace(ONNX, unit="cycle"),
        lambda _: profile(None),
        lambda _: profile(print, profiler="perf"),
        lambda _: diff(ONNX, ONNX),
        lambda one: diff([], one),
        lambda one: diff(one, one, threshold=5),
        lambda one: diff(one, replace(one, unit="cycles")),
        lambda one: render(one, "html"),
        lambda _: render(ONNX),
    ],
    ids=[
        "absent",
        "iterations",
        "unit",
        "no function",
        "profiler",
        "paths",
        "empty side",
        "threshold",
        "two units",
        "style",
        "path",
    ],
)
def test_bad_input_raises_the_one_error(call, wording):
    with pytest.raises(RegressgateError) as caught:
        call(read_trace(ONNX))
    wording(caught.value, foreign=os.strerror(errno.ENOENT))
