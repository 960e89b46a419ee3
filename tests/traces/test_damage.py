"""Files that are empty, cut short, of another kind, partly lost or too large."""

import gzip
import json
import marshal
import os
import random
import sqlite3
import threading
from contextlib import closing

import pytest

from regressgate.traces import json_events, source
from regressgate.traces.formats import onnxruntime
from tests.traces import gpu_files
from tests.traces.gpu_files import event, write_events
from tests.traces.samples import FILES, content, read, refusal, rows, written

WHOLE_OR_NOTHING = [
    "torch.json.gz", "onnxruntime.json", "nsys.sqlite.gz", "nsys.jsonl", "cprofile.prof",
    "pytest-benchmark.json", "portable.etdp",
]  # fmt: skip


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "it is empty"),
        (b"\xef\xbb\xbf \r\n", "it is empty"),
        (gzip.compress(b""), "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<?xml version='1.0'?><session id='com.nvidia.viper'/>", "Visual Profiler's XML"),
        (b"Flat profile:\n\nEach sample counts as 0.01 seconds.\n", "not in a format"),
        (b'{"name": "package", "version": 1}', "not in a format"),
        (b"a,b\n1,2\n", "not in a format"),
        (b'[{"Time (%)":100.0,"Total Time (ns)":5,"Instances":1,"Name":"gemm"}]', "nsys stats -f csv"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not in a format"),
        (b"\x1f\x8b\x08" + b"\x00" * 7 + b"\xff" * 50, "gzip data is damaged"),
        (b'{"traceEvents": [{"ph": "X", "cat": "cpu_op", "ts": "soon", "dur": 1}]}', "damaged"),
        (b'{"traceEvents": [{"ph": "X", "cat": "cpu_op", "ts": 1, "dur": 1e300}]}', "not a number of micro"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_gets_its_cause(tmp_path, data, cause):
    assert cause in refusal(written(tmp_path / "trace.json", data))


def test_what_is_no_file_or_another_programs_database(tmp_path):
    assert "No such file" in refusal(tmp_path / "absent")
    assert "Is a directory" in refusal(tmp_path)
    with closing(sqlite3.connect(tmp_path / "other")) as database:
        database.execute("CREATE TABLE orders (id)")
    assert "not in a format" in refusal(tmp_path / "other")


@pytest.mark.parametrize("part", [0.3, 0.6, 0.9, None])
@pytest.mark.parametrize("name", WHOLE_OR_NOTHING)
def test_a_file_that_is_cut_short_is_refused(tmp_path, name, part):
    data = content(name)
    assert "cut short" in refusal(written(tmp_path / "cut", data[: int(len(data) * part) if part else -3]))


def test_a_cut_at_a_tidy_place_is_noticed(tmp_path):
    trace, packed = content("torch.json.gz"), (FILES / "torch.json.gz").read_bytes()
    summary = content("nsys-sum.csv").splitlines(keepends=True)
    for data in (
        trace[: trace.rindex(b"},") + 1],
        packed[:-4],
        b"".join(summary[:4]),
        content("nsys.sqlite.gz")[:-4096],
    ):
        assert "cut short" in refusal(written(tmp_path / "cut", data))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ('{"traceEvents": []}', "no operator, range or kernel"),
        ("[]", "no node events"),
        ('{"machine_info": {}, "benchmarks": []}', "no timed benchmark"),
        ("Time (%),Total Time (ns),Instances,Source,Name\n100,5,1,MPI,MPI_Bcast\n", "no table of kernels"),
        ("Time (%),Total Time (ns),Count,Name\n100,5,1,OpenMP Parallel\n", "no table of kernels"),
        ("NVTX Range,Kern Inst,Total Time (ns),Kernel Name\n:fwd,1,5,gemm\n", "-r cuda_gpu_kern_sum"),
        ("Range,Style,Total Proj Time (ns),Range Instances\n:fwd,PushPop,5,1\n", "-r cuda_gpu_kern_sum"),
        ("  SKIPPED: a.sqlite does not contain CUDA kernel data.\n", "no CUDA kernel data"),
        ("{0", "no timed call"),
        ('{"data":["a"]}\n', "no CUDA kernel and no NVTX range"),
        ("SKIPPED: a.sqlite does not contain CUDA kernel data.\n", "no CUDA kernel data"),
        ("Time (%),Total Time (ns),Num Calls,Name\n100.0,5,1,cudaMalloc\n", "no table of kernels or ranges"),
    ],
)
def test_a_valid_file_with_nothing_in_it_has_a_gap(tmp_path, data, cause):
    profile = read(written(tmp_path / "trace", data))
    assert (profile.ops, cause in profile.gaps[0]) == ((), True)


def test_a_summary_without_its_many_small_rows_is_noticed(tmp_path):
    lines = ["Time (%),Total Time (ns),Instances,Name", "80.0,80000,1,gemm"]
    lines += [f"0.1,100,1,small{number}" for number in range(200)]
    assert len(read(written(tmp_path / "whole", "\n".join(lines))).ops) == 201
    assert "cut short" in refusal(written(tmp_path / "cut", "\n".join(lines[:-70])))


def test_a_second_table_of_kernels_is_not_dropped_in_silence(tmp_path):
    table = "Time (%),Total Time (ns),Instances,Name\n100.0,{},1,gemm\n\nProcessing [b] with [c]\n".format
    assert read(written(tmp_path / "same", table(5) + table(5))).notes == ()
    assert "only the first is read" in read(written(tmp_path / "ranks", table(5) + table(9))).notes[0]


def test_one_benchmark_without_a_time_is_a_gap(tmp_path):
    saved = json.loads(content("pytest-benchmark.json"))
    saved["benchmarks"][1]["stats"]["median"] = 0
    assert "has a time of zero" in read(written(tmp_path / "saved", json.dumps(saved))).gaps[0]


def test_some_zeroed_operators_among_nanosecond_times_are_a_gap(tmp_path):
    events = json.loads(content("torch.json.gz"))["traceEvents"]
    events = [each | {"dur": 0} if each["name"] == "aten::t" else each for each in events]
    assert "zeroed or impossible" in read(write_events(tmp_path / "trace", events)).gaps[0]


def test_zeroed_operators_are_a_gap(tmp_path):
    for zeros in ({"ts": 0}, {"dur": 0}, {"ts": 0, "dur": 0}):
        events = [each | zeros for each in json.loads(content("torch.json.gz"))["traceEvents"]]
        assert "zeroed or impossible" in read(write_events(tmp_path / "trace", events)).gaps[0]


@pytest.mark.parametrize("which", ["", "second"])
def test_zeroed_onnxruntime_nodes_are_a_gap(tmp_path, which):
    events = [e | {"ts": 0} if which in e["name"] else e for e in json.loads(content("onnxruntime.json"))]
    assert "zeroed timestamps" in read(written(tmp_path / "trace", json.dumps(events))).gaps[0]


@pytest.mark.parametrize(
    ("lose", "cause"),
    [
        (lambda kernels: kernels[:-4], "tracing stopped part-way"),
        (lambda kernels: [kernel | {"dur": 0} for kernel in kernels], "Every kernel has a duration of zero"),
        (lambda kernels: [kernels[0] | {"ts": 0}, *kernels[1:]], "zeroed timestamps"),
    ],
)
def test_lost_onnxruntime_kernels_are_a_gap(tmp_path, lose, cause):
    events = json.loads(content("onnxruntime.json"))
    kernels = [event | {"cat": "Kernel", "name": "gemm"} for event in events if event["cat"] == "Node"]
    assert read(written(tmp_path / "whole", json.dumps(events + kernels))).gaps == ()
    assert cause in read(written(tmp_path / "lossy", json.dumps(events + lose(kernels)))).gaps[0]


def test_onnxruntimes_event_limit_is_a_gap(tmp_path, monkeypatch):
    events = json.loads(content("onnxruntime.json"))
    assert "no finished run" in read(written(tmp_path / "mid-run", json.dumps(events[:-3]))).gaps[0]
    monkeypatch.setattr(onnxruntime, "EVENT_LIMIT", len(events))  # it can also stop between two runs
    assert "stopped recording at its limit" in read("onnxruntime.json").gaps[0]


@pytest.mark.parametrize(
    ("written_as", "name"),
    [
        (rb'"name": "C:\new\Users\x.py(3): f"', r"C:\new\Users\x.py(3): f"),
        (b'"name": "say "hi", twice"', 'say "hi", twice'),
        (b'"name": "tab\there\x01"', "tab\there\x01"),
        (b'"name": "caf\xe9"', "caf\ufffd"),
        (b'"name": "forward", "occupancy": N/A, "rate": inf', "forward"),
    ],
)
def test_torchs_own_invalid_json_is_read_with_a_note(tmp_path, written_as, name):
    broken = content("torch.json.gz").replace(b'"name": "forward"', written_as)
    profile, whole = read(written(tmp_path / "trace", broken)), rows(read("torch.json.gz"))
    assert rows(profile) == {name if key == "forward" else key: row for key, row in whole.items()}
    assert "repaired" in profile.notes[0]


def test_rounded_timestamps_give_no_negative_self_time(tmp_path):
    rng = random.Random(0)
    starts = [rng.randrange(1, 60) * 1000 for _ in range(400)]
    events = [event("cpu_op", f"op{at}", s, s + rng.randrange(1, 9) * 1000) for at, s in enumerate(starts)]
    assert min(op.self_time for op in read(write_events(tmp_path / "trace", events)).ops) == 0


def test_nanoseconds_on_an_epoch_time_are_kept(tmp_path):
    times = {"outer": ("1700000000000000.001", "0.100"), "inner": ("1700000000000000.051", "0.050")}
    times["next"] = ("1700000000000000.101", "0.010")
    events = (
        f'{{"ph":"X","cat":"cpu_op","name":"{n}","ts":{ts},"dur":{dur}}}' for n, (ts, dur) in times.items()
    )
    path = written(tmp_path / "trace", f'{{"traceEvents":[{",".join(events)}]}}')
    assert rows(read(path)) == {"outer": (1, 50), "inner": (1, 50), "next": (1, 10)}


@pytest.mark.parametrize("size", [97, 1000, 4096])
def test_a_trace_is_the_same_wherever_its_pieces_end(tmp_path, monkeypatch, size):
    """The names look like the boundary between two events, and so does a list inside one."""
    events = gpu_files.torch_events(gpu_files.training(5))
    events += [event("cpu_op", '}, {"ph": "X"}]', 5, 9, inner=[{"name": 1}, {"name": 2}])] * 20
    path = write_events(tmp_path / "trace", events)
    whole = read(path)
    chunks = source.Source.chunks
    monkeypatch.setattr(source.Source, "chunks", lambda self, wanted=size: chunks(self, wanted))
    assert read(path) == whole


def test_a_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=written, args=(pipe, content("onnxruntime.json")))
    writer.start()
    assert read(pipe) == read("onnxruntime.json")
    writer.join()


def test_a_file_over_the_size_limit_is_refused_unread(tmp_path):
    for start, size in (
        (b'{"traceEvents": [', source.MAX_BYTES),
        (b'{"machine_info": ', source.MAX_HELD_BYTES),
    ):
        os.truncate(written(tmp_path / "sparse", start), size + 1)
        assert f"over the limit of {size >> 20:,} MB" in refusal(tmp_path / "sparse")


def test_a_gzip_that_expands_too_far_is_refused(tmp_path):
    bomb = gzip.compress(b'{"traceEvents": [') + gzip.compress(b" " * source.MB) * 5000
    assert "expands more than 400 times" in refusal(written(tmp_path / "bomb", bomb))


def test_an_endless_event_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(json_events, "MAX_PIECE_BYTES", source.MB)
    assert "over the limit" in refusal(
        written(tmp_path / "trace", b'{"traceEvents": [{"name": "' + b"a" * 5 * source.MB)
    )


@pytest.mark.parametrize(
    "shape",
    [
        b'{"traceEvents": [{"ph": "X", "args": {"a": %b}}]}',
        b'[{"cat": "Session", "args": %b}]',
        b'{"machine_info": %b}',
        b'{"data":["a"]}\n{"NvtxEvent":%b}',
    ],
)
def test_deep_nesting_is_refused(tmp_path, shape):
    assert "nested deeper" in refusal(written(tmp_path / "deep", shape % (b"[" * 200_000 + b"]" * 200_000)))


@pytest.mark.parametrize("row", [(1, -1, 0.1, 0.1), (1, 1, float("nan"), 0.1), (1, 1, 0.1, 1e299)])
def test_impossible_cprofile_figures_are_refused(tmp_path, row):
    assert "impossible" in refusal(written(tmp_path / "trace", marshal.dumps({("a.py", 1, "f"): (*row, {})})))


def test_a_cprofile_file_cannot_ask_for_memory_or_depth(tmp_path):
    assert "cut short" in refusal(written(tmp_path / "long", b"{)\x03u\xff\xff\xff\x7f"))
    assert "nested deeper" in refusal(written(tmp_path / "deep", b"{" + b")\x03" * 9999))


@pytest.mark.parametrize("unit", [b'"name":"x', b'\\"', b'"name" '])
def test_repairing_hopeless_json_ends(tmp_path, unit):
    """A pattern that searches on from every quote would take minutes here."""
    assert "damaged" in refusal(
        written(tmp_path / "trace", b'{"traceEvents":[{"ph":"X",%b}]}' % (unit * 100_000))
    )
