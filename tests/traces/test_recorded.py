"""Each reader on a file that the real tool wrote. `make_files.py` records them."""

import csv
import gzip
import json
import marshal
import os
import pstats
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from regressgate.traces.formats.cprofile import unmarshal
from tests.traces.samples import FILES, content, expected, need, read, refusal, rows, written

SOURCES = {
    "torch.json.gz": "torch",
    "onnxruntime.json": "onnxruntime",
    "nsys.sqlite.gz": "nsys-sqlite",
    "nsys.jsonl": "nsys-json",
    "nsys-sum.csv": "nsys-stats",
    "nsys-console.txt": "nsys-stats",
    "cprofile.prof": "cprofile",
    "pytest-benchmark.json": "pytest-benchmark",
    "xnnpack.etdp": "etdump",
}
TEXTS = [name for name in SOURCES if re.search(r"\.(json|csv|txt)", name)]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("name", SOURCES)
def test_a_format_is_known_by_its_content(tmp_path, name, pack):
    profile = read(written(tmp_path / "odd name #1?.txt", pack(content(name))))
    assert profile == read(name)
    assert (profile.source, profile.gaps) == (SOURCES[name], ())
    assert profile.ops


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("name", TEXTS)
def test_text_saved_on_windows_reads_the_same(tmp_path, name, encoding):
    text = "\ufeff" * (encoding == "utf-16-be") + content(name).decode().replace("\n", "\r\n")
    assert read(written(tmp_path / "saved", text.encode(encoding))) == read(name)


def test_no_reader_imports_torch():
    program = (
        "import sys, regressgate; from regressgate.cli import main\n"
        "for file in sys.argv[1:]:\n"
        "    assert main(['show', file]) == main(['diff', file, file]) == 0\n"
        "    regressgate.read_trace(file)\n"
        "assert not {'torch', 'executorch', 'onnxruntime'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, *SOURCES], cwd=FILES, check=True, capture_output=True)


def test_the_files_say_nothing_of_the_machine():
    for path in FILES.iterdir():
        data = content(path.name)
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                data = b"".join(map(archive.read, archive.namelist()))
        assert not re.search(
            rb'/(home|root|tmp|work|usr|opt|Users)/|PATH=|"(host_name|node)": "[^"]', data
        ), path


def test_torch_ops_agree_with_key_averages():
    ours = rows(read("torch.json.gz"), "cpu")
    for name, (count, self_ns) in expected("torch").items():
        inner = 3 * (name == "aten::sum")  # key_averages folds an op into a caller of the same name
        assert ours[name] == (count + inner, pytest.approx(self_ns, abs=2))


def test_torch_steps_are_iterations():
    whole, warm = read("torch.json.gz"), read("torch.json.gz", warmup=1)
    assert (whole.iterations, rows(whole)["ProfilerStep"][0], rows(whole)["aten::addmm"][0]) == (3, 3, 6)
    assert (warm.iterations, rows(warm)["ProfilerStep"][0], rows(warm)["aten::addmm"][0]) == (1, 1, 2)


@pytest.mark.parametrize(
    ("by", "row"),
    [
        ("module", "Linear_1"),
        ("layer", "Sequential_0/ReLU_0"),
        ("direction", "backward"),
        ("shape", "aten::addmm [[32], [8, 16], [16, 32], [], []]"),
    ],
)
def test_torch_ops_add_up_in_every_grouping(by, row):
    grouped, plain = rows(read("torch.json.gz", by=by)), rows(read("torch.json.gz"), "cpu")
    assert row in grouped
    assert sum(time for _, time in grouped.values()) == sum(time for _, time in plain.values())


def test_onnxruntime_counts_the_body_of_an_if_once():
    events = json.loads(content("onnxruntime.json"))

    def ns(name):
        return 1000 * sum(event["dur"] for event in events if event["name"] == name)

    first, second, choice, squash = (
        ns(f"{node}_kernel_time") for node in ("first", "second", "choice", "squash")
    )
    profile = read("onnxruntime.json")
    assert rows(profile) == {"MatMul": (6, first + second), "If": (3, choice - squash), "Tanh": (3, squash)}
    assert (profile.total, profile.iterations) == (ns("model_run"), 3)
    assert rows(read("onnxruntime.json", by="node"))["second"] == (3, second)
    assert "MatMul float[64, 64], float[64, 64]" in rows(read("onnxruntime.json", by="shape"))


def test_onnxruntime_leaves_out_the_warm_up():
    runs = [event["dur"] for event in json.loads(content("onnxruntime.json")) if event["name"] == "model_run"]
    profile = read("onnxruntime.json", warmup=1)
    assert (profile.total, rows(profile)["MatMul"][0]) == (sum(runs[1:]) * 1000 / 2, 2)
    assert "leaves none" in refusal("onnxruntime.json", warmup=3)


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
def test_nsys_figures_per_iteration(name):
    calls = csv.DictReader(content("nsys-trace.csv").decode().splitlines())
    times = [int(call["Duration (ns)"]) for call in calls if call["Name"] == ":Relu.2(act)"]
    warm = rows(read(name, by="op", warmup=1, iterations=3))
    assert (warm["Relu"], warm["MatMul"][0], len(warm)) == ((1, sum(times[1:]) / 3), 2, 2)
    assert rows(read(name, by="op", iterations=4))["Relu"] == (1, sum(times) / 4)
    assert "it marks 4 iterations" in refusal(name, warmup=1, iterations=9)


def test_sums_have_no_warm_up_to_leave_out():
    assert rows(read("nsys-sum.csv", iterations=4))["Relu.2(act)"][0] == 1
    assert "only sums" in refusal("nsys-sum.csv", warmup=1)


def test_a_report_is_read_through_nsys(tmp_path, monkeypatch):
    nsys = need("nsys", shutil.which(os.environ.get("REGRESSGATE_NSYS", "nsys")))
    program = "import nvtx\nfor _ in range(3):\n    with nvtx.annotate('work'): sum(range(1000))"
    options = ["-t", "nvtx", "-s", "none", "--cpuctxsw=none", "-o", tmp_path / "run"]
    subprocess.run(
        [nsys, "profile", *options, sys.executable, "-c", program], check=True, capture_output=True
    )
    report = (tmp_path / "run.nsys-rep").read_bytes()
    profile = read(written(tmp_path / "packed", gzip.compress(report)))
    assert (profile.source, rows(profile)["work"][0], profile.notes) == ("nsys-rep", 3, ())
    assert "cut short" in refusal(written(tmp_path / "half", report[: len(report) // 2]))
    monkeypatch.setenv("REGRESSGATE_NSYS", str(tmp_path / "absent"))
    assert "nsys was not found" in refusal(tmp_path / "run.nsys-rep")


def test_cprofile_agrees_with_pstats():
    stats = pstats.Stats(str(FILES / "cprofile.prof")).stats
    assert unmarshal(content("cprofile.prof")) == stats
    theirs = {"{}:{}({})".format(*key): (row[1], round(row[2] * 1e9)) for key, row in stats.items()}
    assert rows(read("cprofile.prof", verbatim=True)) == theirs


@pytest.mark.parametrize("version", [0, 2, 4])
def test_a_moved_line_or_checkout_is_the_same_function(tmp_path, version):
    moved = {
        (file.replace("app/", "D:\\other\\app\\"), line and line + 40, name): row
        for (file, line, name), row in marshal.loads(content("cprofile.prof")).items()
    }
    functions = rows(read(written(tmp_path / "moved", marshal.dumps(moved, version))))
    assert functions == rows(read("cprofile.prof"))
    assert (functions["model.py(run)"][0], functions["model.py(run)#2"][0]) == (1, 2)


def test_pytest_benchmark_gives_the_median_of_a_call():
    ops = {op.name: op for op in read("pytest-benchmark.json").ops}
    for saved in json.loads(content("pytest-benchmark.json"))["benchmarks"]:
        op = ops.pop(saved["fullname"])
        assert (op.count, op.median) == (7, pytest.approx(saved["stats"]["median"] * 1e9, abs=0.001))
    assert not ops
