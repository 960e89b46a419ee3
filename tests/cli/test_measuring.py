"""`profile`, `compare` and `selfcheck`."""

import json

from tests.gate.projects import BENCH, DEFAULTS, SLOWER, plain_project


def test_profile_prints_the_result_and_two_tables_and_saves_a_trace(scratch, wording):
    scratch.declare(w={"kind": "mps-expectation", "params": {"qubits": 4, "layers": 2, "bond": 4}})
    outcome = scratch.cli("profile", "w", "--rows=40", "--shapes", "--memory", "--set", "layers=3")
    assert outcome.status == 0, outcome.text
    figures, *tables = outcome.stdout.split("\n\n")
    wording(figures.split()[0], *(table.splitlines()[0] for table in tables))
    assert "_linalg_svd [[" in outcome.stdout
    (trace,) = scratch.root.glob("regressgate-report/**/trace.json")
    shown = json.loads(scratch.cli("show", trace, "--format=json").stdout)
    assert next(op["count"] for op in shown["ops"] if op["name"] == "aten::_linalg_svd") >= 5


def test_compare_heads_the_columns_with_the_workloads_names(scratch):
    scratch.write("bench.py", BENCH)
    scratch.write("other.py", BENCH.replace(*SLOWER))
    scratch.declare(DEFAULTS, lean={}, heavy={"factory": "other:make"})
    outcome = scratch.cli("compare", "lean", "heavy")
    header = next(line for line in outcome.stdout.splitlines() if line.startswith("op "))
    assert header.index("lean") < header.index("heavy")
    assert "regressed" in outcome.stdout


def test_selfcheck_says_what_can_be_seen_and_what_to_change(scratch):
    plain_project(scratch, budget="1ms")
    outcome = scratch.cli("selfcheck")
    assert "Total" in outcome.stdout
    assert "`budget: 0.001s`" in outcome.stdout
