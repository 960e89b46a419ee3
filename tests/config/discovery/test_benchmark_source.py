"""Which edits to a test module are edits to one of its benchmarks."""

import pytest

from regressgate.config.discovery.benchmark_source import benchmark_source

MODULE = """
import pytest
from lib import parse, unused

SIZE = 40
COST = 2
OTHER = 7

def lines(): return ["a"] * SIZE
def work(data): return parse(data, COST)
def inner_work(): return "inner"

@pytest.fixture
def data(): return lines() + ["b"]

@pytest.fixture(autouse=True)
def threads(): return 11

@pytest.mark.parametrize("mode", [1])
def test_a(benchmark, data, mode):
    benchmark(work, data)

def test_b(benchmark):
    @benchmark
    def step():
        return inner_work(), OTHER

class TestC:
    def test_one(self, benchmark): benchmark.pedantic(target=work, args=("one",))
    def test_two(self, benchmark): benchmark(lambda: work("two"))
"""
TESTS = ["test_a[1]", "test_b", "TestC::test_one", "TestC::test_two"]


@pytest.mark.parametrize(
    ("old", "new", "edited"),
    [
        ("SIZE = 40", "SIZE = 20", [0]),
        ('["a"]', '["aa"]', [0]),
        ('["b"]', "[]", [0]),
        ("[1])", "[1, 2])", [0]),
        ("OTHER = 7", "OTHER = 8", [1]),
        ('"one"', '"1"', [2]),
        ('"two"', '"2"', [3]),
        ("return 11", "return 12", [0, 1, 2, 3]),
        ("COST = 2", "COST = 4", []),
        ("parse(data, COST)", "parse(data * 2, COST)", []),
        ('"inner"', '"slower"', []),
        ("unused", "unused, more", []),
        ("def test_b(benchmark):", 'def test_b(benchmark):  # why\n    "What."', []),
        ("def test_b", "@pytest.mark.regressgate(threshold='9%')\ndef test_b", []),
        ("class TestC:", "def test_new(benchmark): ...\nclass TestC:", []),
    ],
)
def test_the_benchmark_is_the_test_and_what_it_uses_but_not_what_it_times(tmp_path, old, new, edited):
    def sources(text):
        (tmp_path / "t.py").write_text(text)
        return [benchmark_source(tmp_path / "t.py", f"t.py::{name}") for name in TESTS]

    before, after = sources(MODULE), sources(MODULE.replace(old, new))
    assert [at for at in range(len(TESTS)) if before[at] != after[at]] == edited


TIMED = {
    "class": "class M:\n def run(self): 1\n@fixture\ndef m(): return M()\ndef test_a(m): benchmark(m.run)",
    "variable": "def kernel(): 1\ndef test_a():\n f = partial(kernel, 9)\n benchmark(f)",
    "fixture": "def kernel(): 1\n@fixture\ndef f(): return kernel\ndef test_a(f): benchmark(lambda: f())",
}


@pytest.mark.parametrize("text", TIMED.values(), ids=TIMED)
def test_timed_code_is_found_behind_a_variable_or_a_fixture(tmp_path, text):
    (tmp_path / "t.py").write_text(text)
    assert "1" not in benchmark_source(tmp_path / "t.py", "t.py::test_a")


def test_the_source_sets_its_data_up_as_the_module_does(tmp_path):
    text = """
from __future__ import annotations
import random
random.seed(0)
DATA, SIZES = [], {}
SIZES["n"] = 3
for _ in range(SIZES["n"]): DATA.append(random.random())
def test_a(benchmark: Undefined): return DATA
"""
    (tmp_path / "t.py").write_text(text)
    whole, part = {}, {}
    exec(text, whole)
    exec(benchmark_source(tmp_path / "t.py", "t.py::test_a"), part)
    assert part["test_a"](None) == whole["test_a"](None) != []


@pytest.mark.parametrize("text", ["from shared import test_a", "def test_a(:", ""])
def test_a_test_that_the_file_does_not_define_has_no_source(tmp_path, text):
    (tmp_path / "t.py").write_text(text)
    assert benchmark_source(tmp_path / "t.py", "t.py::test_a") is None
