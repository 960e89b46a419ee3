"""The real profilers put each op at its line."""

import inspect
import sys

import pytest
import torch
from torch import nn

from regressgate.model.located import Input
from regressgate.profilers import lines
from tests.versions import needs

SOURCES = {__file__: "here.py"}


def line_with(function, text):
    source, first = inspect.getsourcelines(function)
    return first + next(at for at, line in enumerate(source) if text in line)


def named(located, op):
    return [calls for calls in located.calls if calls.op == op]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(4, 4), nn.Linear(4, 4)])

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        x = x.t().contiguous()
        return x.double().sin()


def test_each_op_has_its_line_module_and_inputs(bench):
    located = bench.record("python", factory=lambda: (Net().eval(), torch.ones(3, 4))).locate(SOURCES)
    assert [(c.place.stack[0].line, c.place.module, c.via) for c in named(located, "aten::addmm")] == [
        (line_with(Net.forward, "layer(x)"), f"layers.{at} (Linear)", "aten::linear") for at in (0, 1)
    ]
    (clone,) = named(located, "aten::clone")
    assert (clone.place.stack[0].line, clone.place.module) == (line_with(Net.forward, "contig"), "Net")
    assert [(each.dtype, each.shape) for each in clone.inputs] == [("float32", (4, 3))]
    (sin,) = named(located, "aten::sin")
    assert (sin.inputs, sin.allocated_bytes) == ((Input("float64", (4, 3)),), 96)
    assert located.recorded == 0


def test_a_backward_op_belongs_to_its_forward_line(bench):
    def factory():
        net = Net()
        return lambda: net(torch.ones(3, 4)).sum().backward()

    before = sys.gettrace()
    located = bench.record("python", factory=factory).locate(SOURCES)
    (cos,) = named(located, "aten::cos")
    assert (cos.place.stack[0].line, cos.place.backward) == (line_with(Net.forward, "sin()"), True)
    assert located.recorded > 0
    assert sys.gettrace() is before


@needs("torch", "2.13", "the strides of inputs")
def test_a_transposed_input_is_seen(bench):
    located = bench.record("python", factory=lambda: (Net().eval(), torch.ones(3, 4))).locate(SOURCES)
    assert named(located, "aten::clone")[0].inputs == (Input("float32", (4, 3), "non-contiguous"),)


@needs("torch", "2.13", "the strides of inputs")
def test_sparse_lists_and_channels_last_are_seen(bench):
    sparse, image = torch.eye(4).to_sparse(), torch.ones(1, 2, 3, 3).to(memory_format=torch.channels_last)
    step = lambda: (torch.mm(sparse, torch.ones(4, 2)), torch.cat([image, image]))  # noqa: E731
    located = bench.record("python", factory=lambda: step).locate(SOURCES)
    assert named(located, "aten::mm")[0].inputs[0].layout == "sparse"
    assert named(located, "aten::cat")[0].inputs == (Input("", (1, 2, 3, 3), "channels-last"),) * 2


def test_a_generator_keeps_its_lines_and_a_hot_function_gives_them_up(bench, monkeypatch):
    monkeypatch.setattr(lines, "_LINE_EVENTS", 50)

    def source():
        yield torch.zeros(1)
        yield torch.ones(1)

    def hot():
        for _ in range(100):
            pass
        return torch.rand(1)

    def step():
        list(source())
        hot()
        return torch.eye(1)

    located = bench.record("python", factory=lambda: step).locate(SOURCES)
    places = {op: named(located, f"aten::{op}")[0].place.stack[0][1:] for op in ("ones", "rand", "eye")}
    assert places == {
        "ones": (line_with(source, "ones"), True),
        "rand": (line_with(hot, "def hot"), False),
        "eye": (line_with(step, "eye"), True),
    }


@pytest.mark.parametrize("profiler", ["cprofile", "none"])
def test_python_time_is_by_line(bench, profiler):
    def step():
        return [sorted([2, 1]), sorted([1])]

    located = bench.record("python", factory=lambda: step, profiler=profiler).locate(SOURCES)
    assert any(
        gap.ns > 0 and gap.place.stack[0].line == line_with(step, "return")
        for gap in located.between
        if gap.place.stack
    )
    sorts = [(c.count, c.place.stack[0].line) for c in named(located, "<built-in method builtins.sorted>")]
    assert sorts == ([(2, line_with(step, "def"))] if profiler == "cprofile" else [])


def test_onnx_ops_have_their_nodes(bench):
    pytest.importorskip("onnxruntime")
    located = bench.record("onnx", factory="benchmarks.causes_onnx:feed_forward").locate({})
    products = named(located, "MatMul") + named(located, "Gemm")
    assert len({calls.place.node for calls in products}) == 6
    assert products[0].inputs[0].dtype == "float32"
