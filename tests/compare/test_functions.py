"""Python functions explain a verdict. One fails the build only with the total, or by its own threshold."""

from dataclasses import replace

import pytest

from regressgate.compare.designs import PairedDesign, StoredDesign
from regressgate.model.workload import Group, OpRule, Rules
from tests.compare.exact import judged, runs, side
from tests.compare.synthetic import blamed

BASE = {"a": 2, "b": 8}
CHANGES = {
    "moved": ({"a": 4, "b": 6}, {}),
    "faster overall": ({"a": 4, "b": 1}, {}),
    "extracted": ({"a": 2, "b": 4, "c": 4}, {}),
    "inlined": ({"a": 10}, {}),
    "called more often": (BASE, {"a": 150}),
}


@pytest.fixture(params=[PairedDesign, StoredDesign])
def gate(request):
    def run(times, calls, rules=None):
        head = replace(side(runs(8, noise=0.002, **times), **calls), ops_are_functions=True)
        return judged(side(runs(8, **BASE)), head, rules, request.param)

    return run


@pytest.mark.parametrize(("times", "calls"), CHANGES.values(), ids=CHANGES)
def test_time_that_only_moves_between_functions_passes_and_asks_for_no_more_samples(gate, times, calls):
    found, status = gate(times, calls)
    assert found.verdict in ("pass", "improved")
    assert ("functions-slower" in found.note_types, status.inconclusive) == (True, False)


def test_with_the_total_the_function_is_named(gate):
    found, _ = gate({"a": 8, "b": 8}, {})
    assert (found.verdict, found.ops[0].name, found.ops[0].verdict) == ("regressed", "a", "regressed")


def test_a_threshold_of_its_own_or_a_group_gates_it(gate):
    assert blamed(gate(*CHANGES["moved"], Rules(ops={"a*": OpRule(0.2)}))[0]) == {"a"}
    assert gate(*CHANGES["moved"], Rules(groups={"g": Group(time=("a",))}))[0].verdict == "regressed"
