"""Public before-and-after recordings, each reported as what really happened."""

import pytest

from tests.traces.samples import PUBLIC, cli, needs_public

pytestmark = needs_public


def compared(folder, base, head, *options):
    files = [
        next(f for f in sorted((PUBLIC / folder).glob(f"{n}.*")) if f.suffix != ".csv") for n in (base, head)
    ]
    outcome = cli("diff", *files, "--format", "json", "--threshold", "5%", *options)
    (result,) = outcome.report["workloads"]
    assert outcome.status == (result["verdict"] in ("regressed", "error"))
    return result


def test_fewer_threads_are_slower_in_the_convolution():
    result = compared("ort", "resnet50-16threads", "resnet50-4threads")
    assert result["verdict"] == "regressed"
    assert result["total"]["head"] / result["total"]["base"] == pytest.approx(2.6, abs=0.05)
    assert [op["name"] for op in result["ops"] if op["verdict"] == "regressed"] == ["QLinearConv"]


def test_kernels_that_vanish_into_a_graph_are_still_counted():
    result = compared("nsys-sqlite", "forward-eager", "forward-cuda-graph")
    assert result["verdict"] == "improved"
    assert result["total"]["change"] == pytest.approx(-0.07, abs=0.005)


def test_a_window_with_fewer_kernels_is_no_gain():
    result = compared("nsys-sqlite", "2gpu-before", "2gpu-after")
    assert result["total"]["verdict"] == "pass"
    assert any("-8.7%" in note for note in result["notes"])


def test_a_smaller_model_launches_fewer_kernels():
    result = compared("nvprof", "lm-2layers", "lm-1layer")
    assert result["verdict"] == "improved"
    assert (result["total"]["base_count"], result["total"]["head_count"]) == (284, 160)


def test_a_larger_model_is_not_taken_for_a_longer_recording():
    assert compared("nvprof", "lm-1layer", "lm-2layers")["verdict"] == "regressed"


def test_faster_data_loading_leaves_the_gpu_time_alone():
    result = compared("torch", "resnet50-workers0-a", "resnet50-workers4")
    assert result["verdict"] == "pass"
    assert abs(result["total"]["change"]) < 0.01
    assert next(row for row in result["figures"] if row["name"] == "step time")["change"] < -0.15
    assert "DataLoader" in min(result["ops"], key=lambda op: (op["head"] or 0) - (op["base"] or 0))["name"]


@pytest.mark.parametrize(
    "pair",
    [
        ("torch", "resnet50-workers0-a", "resnet50-workers0-b"),
        ("pytest-benchmark", "version-2.5-a", "version-2.5-b"),
    ],
)
def test_a_second_recording_is_no_change(pair):
    result = compared(*pair)
    assert result["verdict"] == "pass"
    assert abs(result["total"]["change"]) < 0.005


def test_three_times_the_calls_are_compared_per_call():
    result = compared("cprofile", "compress-no-numba", "compress-numba")
    fit = next(op for op in result["ops"] if op["name"] == "models.py(_fit_Poly10)")
    assert (fit["head_count"] / fit["base_count"], fit["verdict"]) == (3, "improved")
    assert any("3.00" in note for note in result["notes"])


def test_another_gpu_is_not_comparable():
    result = compared("torch", "recsys-a100-control", "recsys-v100-test")
    assert result["verdict"] == "untimed"
    assert "A100" in result["reason"] and "V100" in result["reason"]
    assert {op["verdict"] for op in result["ops"]} == {None}


@pytest.mark.parametrize(
    "pair",
    [
        ("torch", "alexnet-a100", "launches-without-kernels"),
        ("nsys-sqlite", "forward-eager", "no-cuda-data"),
        ("pytest-benchmark", "parser-suite", "end-to-end-suite"),
    ],
    ids=["lost kernels", "no cuda data", "other suite"],
)
def test_what_cannot_be_compared_has_a_cause_and_no_table(pair, wording):
    result = compared(*pair)
    assert (result["verdict"], result["total"], result["ops"]) == ("error", None, [])
    assert result["reason_type"] == "cannot-compare"
    assert ("No CUDA events collected" in result["reason"]) == ("no-cuda-data" in pair)  # from nsys's log
    wording(result["reason"], foreign="(?<=nsys logged: ).*")


def test_a_skipped_kernel_report_is_a_gap(wording):
    path = PUBLIC / "nsys-stats/console-kernels-skipped.txt"
    gaps = cli("show", path, "--format", "json").report["gaps"]
    wording(*gaps)
    assert all(gap in cli("show", path).stderr for gap in gaps)
