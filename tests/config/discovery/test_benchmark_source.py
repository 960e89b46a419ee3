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


@pytest.mark.parametrize("text", ["from shared import test_a", "def test_a(:", ""])
def test_a_test_that_the_file_does_not_define_has_no_source(tmp_path, text):
    (tmp_path / "t.py").write_text(text)
    assert benchmark_source(tmp_path / "t.py", "t.py::test_a") is None
