import json
from dataclasses import replace

import onnx.parser
import pytest

from configs.onnx_encoder import build
from regressgate.model.subject import Detail

ENCODER = {"args": {"layers": 1, "width": 16}, "dims": {"batch_size": 1, "sequence_length": 8}}


def times(count):
    return lambda function: [function() for _ in range(count)]


def counts(profile):
    return {op.name: op.count for op in profile.ops}


def test_each_late_profile_holds_its_own_runs_and_no_warm_up(bench):
    recorder = bench.record("onnx", ENCODER, factory=build)
    assert [recorder.profile(times(count)) for count in (1, 3, 2)] == [None] * 3
    assert [counts(profile)["Softmax"] for profile in recorder.finish()] == [1, 3, 2]


def test_the_original_nodes_are_the_same_at_every_optimisation_level(bench):
    plain, fused = (
        bench.record("onnx", ENCODER | {"optimization": level}, factory=build).work()
        for level in ("none", "all")
    )
    assert [replace(op, share=0) for op in plain.portable] == [replace(op, share=0) for op in fused.portable]
    assert {op.name for op in fused.ops} != {op.name for op in plain.ops}
    written = [node.op_type for node in build(**ENCODER["args"]).graph.node]
    assert {op.name: op.calls for op in fused.portable} == {name: written.count(name) for name in written}


@pytest.mark.parametrize("level", ["none", "all"])
def test_flops_are_those_of_the_products(bench, level):
    work = bench.record("onnx", ENCODER | {"optimization": level}, factory=build).work()
    linear, attention = 8 * 12 * 16 * 16, 2 * 8 * 8 * 16
    assert sum(op.flops or 0 for op in work.ops) == 2 * (linear + attention)
    assert [op.free for op in work.portable if op.name in ("Reshape", "Softmax")] == [True, False]


def test_a_loops_body_counts_once(bench):
    looping = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["" : 20]>
        graph (float[64, 64] x) => (float[64, 64] y) <int64 trips = {5}, bool go = {1}> {
            y = Loop(trips, go, x) <body = step (int64 i, bool c, float[64, 64] v)
                => (bool d, float[64, 64] w) {
                d = Identity(c)
                w = Softmax(v)
            }>
        }""")
    recorder = bench.record("onnx", factory=lambda: looping)
    recorder.profile(times(1))
    (profile,) = recorder.finish()
    loop = next(op for op in profile.ops if op.name == "Loop")
    assert counts(profile)["Softmax"] == 5
    assert sum(op.self_time for op in profile.ops) == loop.total_time


def test_inspecting_saves_the_trace_and_adds_shapes_or_memory(bench):
    recorder = bench.record("onnx", ENCODER, factory=build)
    sized = recorder.inspect(Detail(bench.root, memory=True))
    assert next(op.allocated_bytes for op in sized.ops if op.name == "Softmax") == 4 * 8 * 8 * 4
    assert "Softmax float[1, 4, 8, 8]" in counts(recorder.inspect(Detail(bench.root, shapes=True)))
    assert json.loads((bench.root / "trace.json").read_text())[-1]["name"] == "model_run"
