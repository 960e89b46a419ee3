import json
from pathlib import Path
from typing import Any

import pytest
from jsonschema import Draft7Validator

from regressgate.cli import main
from regressgate.config.convert import ConfigError, convert, parse
from regressgate.config.schema import workload_file_schema
from regressgate.config.workloads import Overrides, read_workloads
from tests.expected import expected

ROOT = Path(__file__).parents[2]


def the_schema_takes(text):
    return Draft7Validator(workload_file_schema()).is_valid(convert(parse(text), Any, "file"))


def the_gate_takes(text):
    try:
        return bool(list(read_workloads(parse(text), "w.yaml", Overrides())))
    except ConfigError:
        return False


def test_the_published_schema_is_current_and_valid(capsys):
    assert main(["schema"]) == 0
    printed = capsys.readouterr().out
    Draft7Validator.check_schema(json.loads(printed))
    assert printed == expected(ROOT / "docs/workloads.schema.json", printed)


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.name)
def test_the_shipped_files_fit_it(path):
    assert the_schema_takes(path.read_text("utf-8"))


@pytest.mark.parametrize(
    ("workload", "is_right"),
    [
        ("kind: sparse-matmul, params: {layout: [csr, dense]}, matrix: {sparsity: [0.9]}", True),
        ("kind: sparse-matmul, params: {layout: csx}", False),
        ("kind: sparse-matmul, params: {sparsity: 1.5}", False),
        ("kind: sparse-matmul, params: {qubits: 4}", False),
        ("kind: sparse-matmul, factory: 'a:b'", False),
        ("kind: sparse-matmul, profiler: onnxruntime", False),
        ("kind: mps-expectation, params: {cut_ratio: 1e-12, observable: {X0 Z1: 0.5}}", True),
        ("kind: python, factory: 'a:b', params: {anything: [1]}, output: false, timeout: 2 m", True),
        ("kind: python, factory: 'a:b', ops: {mm: {threshold: 5 %}}, groups: {g: {time: mm}}", True),
        ("kind: python, factory: 'a:b', ops: {mm: {threshold: 5}}", False),
        ("kind: python, factory: 'a:b', memory_threshold: false, output: {rtol: 0}", True),
        ("kind: python, factory: 'a:b', threads: 0", False),
        ("kind: python, factory: 'a:b', budget: soon", False),
        ("kind: python, factory: 'a:b', treshold: 5%", False),
        ("kind: python, factory: 'a:b', matrix: {size: 3}", False),
        ("kind: command, run: [./solve, --steps, 50], env: {SEED: 1}", True),
        ("kind: command, run: ./solve --steps 50", True),
        ("kind: pyhton", False),
    ],
)
def test_the_schema_and_the_gate_agree(workload, is_right):
    text = f"regressgate: 1\nx-anchors: [1]\n.more: 2\ndefaults:\nworkloads:\n  w: {{{workload}}}"
    assert (the_schema_takes(text), the_gate_takes(text)) == (is_right, is_right)
