import textwrap
from pathlib import Path

import pytest

from regressgate.config.convert import ConfigError
from regressgate.config.definition import definition_changes, definition_of
from regressgate.config.load import load_workloads, with_values
from regressgate.config.project import Project, find_project
from regressgate.config.workloads import Overrides
from regressgate.model.errors import RegressgateError
from regressgate.model.notes import DefinitionChanged, UnmarkedFile
from tests.expected import expected

GOLDEN = Path(__file__).with_name("golden")
UTFS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]

CLEAN = """\
regressgate: 1
defaults:
  threshold: 7%
workloads:
  spmm:
    kind: sparse-matmul
    params: {shape: [64, 64], layout: csr}
    matrix: {sparsity: [0.9, 0.99]}
    timeout: 30s
  café run:
    kind: mps-expectation
    params: {qubits: 4, layers: 2, bond: 8, cut_ratio: 1e-12}
    threshold: 3%
"""


@pytest.fixture
def load(tmp_path):
    def load(content, name="w.yaml", **overrides):
        (tmp_path / "configs").mkdir(exist_ok=True)
        raw = content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        (tmp_path / "configs" / name).write_bytes(raw)
        return load_workloads(Project.at(tmp_path), Overrides(**overrides))

    return load


def refusal(call, *arguments, kind=ConfigError):
    with pytest.raises(kind) as caught:
        call(*arguments)
    return caught.value


def assert_golden(name, *messages):
    text = "".join(f"{message}\n" for message in messages)
    assert text == expected(GOLDEN / f"{name}.txt", text)


def test_a_matrix_expands_and_numbers_are_numbers(load):
    first, second, mps = load(CLEAN).workloads
    assert [w.id for w in (first, second, mps)] == ["spmm[sparsity=0.9]", "spmm[sparsity=0.99]", "café run"]
    assert (second.params.sparsity, second.timeout, mps.params.cut_ratio) == (0.99, 30, 1e-12)


def test_the_command_line_beats_defaults_but_not_the_workload(load):
    assert [w.threshold for w in load(CLEAN).workloads] == [0.07, 0.07, 0.03]
    assert [w.threshold for w in load(CLEAN, threshold=0.2).workloads] == [0.2, 0.2, 0.03]


@pytest.mark.parametrize(
    "saved",
    [
        *(CLEAN.encode(encoding) for encoding in UTFS),
        (CLEAN + "# \ufffd").encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("7%", "7 %").replace("30s", "30 s").replace("csr", "CSR").encode(),
        CLEAN.replace("7%", "'7%'").replace("é", "e\u0301").rstrip().encode(),
    ],
    ids=[*UTFS, "replacement character", "powershell", "crlf", "typed", "quoted"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, saved):
    assert load(saved).workloads == load(CLEAN).workloads


def test_anchors_and_merge_keys_work(load):
    text = """
        regressgate: 1
        x-common: &common {kind: python, factory: "a:b", threads: 2}
        workloads:
          one: {<<: *common, threads: 3}
    """
    (workload,) = load(text, "w.yml").workloads
    assert (workload.factory, workload.threads) == ("a:b", 3)


MISTAKES = [
    ("timeout:", "timout:", 9, "timout"),
    ("layout:", "layuot:", 7, "params.layuot"),
    ("sparse-matmul", "sparse_matmul", 6, "kind"),
    ("qubits: 4", "qubits: many", 12, "params.qubits"),
    ("3%", "0.05", 13, "threshold"),
    ("3%", "5", 13, "threshold"),
    ("3%", "-3%", 13, "threshold"),
    ("3%", "nan%", 13, "threshold"),
    ("30s", ".inf", 9, "timeout"),
    ("1e-12", ".nan", 12, "params.cut_ratio"),
    ("    timeout: 30s", "    kind: python", 9, None),
    ("café run", "spmm", 10, None),
    ("    timeout", "\ttimeout", 9, None),
    ("    timeout", "\xa0\xa0\xa0\xa0timeout", 9, None),
    ("timeout: ", "timeout:\xa0", 9, None),
    ("    timeout: 30s", "<<<<<<< HEAD", 9, None),
    ("regressgate: 1", "regressgate: 2", 1, "regressgate"),
    ("timeout: 30s", "profiler: onnxruntime", 9, "profiler"),
    ("timeout: 30s", "factory: a:b", 9, "factory"),
    ("timeout: 30s", "backend: inductor", 9, "backend"),
    ("timeout: 30s", "sparsity: 0.5", 9, "sparsity"),
    ("timeout: 30s", "ops: {mm: 3%}", 9, "ops.mm"),
    ("timeout: 30s", "run: [solve, {steps}]", 9, "run"),
    ("timeout: 30s", "run: [solve, {scratch}/out]", 9, None),
    ("timeout: 30s", "run: prepare && solve", 9, "run"),
    ("timeout: 30s", "run: solve >out", 9, "run"),
    ("timeout: 30s", "run: |\n      prepare\n      solve", 9, "run"),
    ("timeout: 30s", "timeout: \x01", 9, None),
    ("[0.9, 0.99]", "0.9", 8, "matrix"),
    ("    kind: sparse-matmul\n", "", 5, "kind"),
    ("[64, 64]", "[64]", 7, "params.shape"),
    ("threshold: 7%", "threads: 0", 3, "defaults.threads"),
]


@pytest.mark.parametrize(("old", "new", "line", "key"), MISTAKES)
def test_a_mistake_is_named_with_its_file_line_and_key(load, old, new, line, key):
    error = refusal(load, CLEAN.replace(old, new))
    assert (error.file, error.line, error.key) == ("configs/w.yaml", line, key)


def test_each_mistake_says_its_own_fix(load):
    said = (f"{old!a} -> {new!a}\n  {refusal(load, CLEAN.replace(old, new))}" for old, new, _, _ in MISTAKES)
    assert_golden("mistakes", *said)


def test_a_file_of_ours_that_is_not_unicode_is_never_skipped(load):
    files = [
        CLEAN.encode("latin-1"),
        CLEAN.replace("regressgate:", "regressgate\xa0:").encode("latin-1"),
        CLEAN.encode("utf-16")[:-1],
        CLEAN.encode("utf-32")[:-1],
    ]
    errors = [refusal(load, raw) for raw in files]
    assert [error.line for error in errors] == [10, 1, 13, 13]
    assert_golden("not-unicode", *errors)


def test_a_command_on_continued_lines_may_quote_what_a_shell_would_read(load):
    text = """
        regressgate: 1
        workloads:
          w:
            kind: command
            run: |
              grep \\
                'a|b' "c; d"
    """
    (workload,) = load(text).workloads
    assert (workload.run, workload.profiler) == (("grep", "a|b", "c; d"), "none")
    assert load(text.replace("run:", "trace: t.json\n            run:")).workloads[0].profiler == "trace"


def test_a_monorepos_sibling_folders_move_with_the_project(tmp_path):
    (tmp_path / "repo/.git").mkdir(parents=True)
    head = Project.at(tmp_path / "repo/app", "../configs", pythonpath=["../lib", "../../vendor"])
    base = head.moved_to(tmp_path / "copy/app")
    assert base.configs == tmp_path / "copy/configs"
    assert base.import_paths[:2] == (tmp_path / "copy/lib", tmp_path / "vendor")


def test_a_default_that_is_spelt_out_leaves_the_baseline_valid(load):
    spelt = CLEAN.replace("timeout: 30s", "device: CPU\n    backend: eager")
    assert definition_of(load(spelt).workloads[0]) == definition_of(load(CLEAN).workloads[0])


def test_an_id_in_two_files_names_both(load):
    load(CLEAN, "a.yaml")
    error = refusal(load, CLEAN, "b.yaml")
    assert (error.file, error.line) == ("configs/b.yaml", 5)
    assert "configs/a.yaml:5" in error.problem
    assert_golden("duplicate-id", error)


def test_other_tools_yaml_is_left_alone(load):
    load("model: {{ jinja }}\n\t: [", "hydra.yaml")
    load(b"\xff\x00\x9c", "binary.yaml")
    load("job: café regressgate\n\t: [".encode("latin-1"), "latin-1.yaml")
    load("# regressgate: 1\njob: [".encode("utf-16")[:-1], "cut.yaml")
    catalog = load(CLEAN.replace("regressgate: 1\n", ""))
    assert catalog.workloads == ()
    assert catalog.notes == (UnmarkedFile("configs/w.yaml"),)


def test_an_alias_bomb_is_refused(load):
    levels = "".join(f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))
    assert_golden("alias-bomb", refusal(load, f"regressgate: 1\nx-0: &a0 [1]\n{levels}workloads: {{}}"))


@pytest.mark.parametrize(
    ("body", "line"),
    [
        (f"params: {{a: [{', '.join(['*text'] * 100)}]}}", 2),
        (f"params: {{a: [{', '.join(['{*text : 1}'] * 100)}]}}", 4),
        (f"matrix: {{a: [*text], b: {list(range(100))}}}", 4),
        (f"params: {{a: {'x' * 5_000_000}}}", 1),
    ],
    ids=["values", "keys", "ids", "plain"],
)
def test_too_much_text_is_refused_however_few_values_hold_it(load, body, line):
    workloads = f"workloads:\n  w: {{kind: python, factory: 'a:b', {body}}}"
    error = refusal(load, f"regressgate: 1\nx-text: &text {'x' * 100_000}\n{workloads}")
    assert (error.line, "5,000,000" in error.problem) == (line, True)


def test_a_huge_matrix_is_refused(load):
    axes = ", ".join(f"p{n}: {list(range(50))}" for n in range(8))
    text = f"regressgate: 1\nworkloads:\n  w: {{kind: python, factory: 'a:b', matrix: {{{axes}}}}}"
    error = refusal(load, text)
    assert (error.line, error.key) == (3, "matrix")
    assert_golden("huge-matrix", error)


def test_workloads_are_selected_by_id_matrix_or_pattern(load):
    catalog = load(CLEAN)
    assert [len(catalog.select([name])) for name in ("spmm[sparsity=0.9]", "spmm", "caf*")] == [1, 2, 1]
    assert_golden("unknown-id", refusal(catalog.select, ["cafe run"], kind=RegressgateError))


def test_set_overrides_are_validated_like_the_file(load, tmp_path):
    mps = load(CLEAN).workloads[2]
    changed = with_values(Project.at(tmp_path), mps, ["bond=256", "threads=2"])
    assert (changed.params.bond, changed.threads) == (256, 2)
    error = refusal(with_values, Project.at(tmp_path), mps, ["bnod=256"])
    assert (error.file, error.key) == (None, "params.bnod")
    assert_golden("set", error)


def test_thresholds_do_not_make_a_baseline_stale_and_params_do(load):
    def definition(text):
        return definition_of(load(text).workloads[2])

    before = definition(CLEAN)
    assert definition_changes(before, definition(CLEAN.replace("3%", "9%"))) is None
    changes = definition_changes(before, definition(CLEAN.replace("bond: 8", "bond: 9")))
    assert changes == DefinitionChanged({"params.bond": 8}, {"params.bond": 9})


def test_a_definition_keeps_no_secret_and_no_absolute_path(load):
    text = "regressgate: 1\nworkloads:\n  w: {kind: command, run: [/home/me/solve], env: {KEY: hunter2}}"
    kept = str(definition_of(load(text).workloads[0]))
    assert "hunter2" not in kept
    assert "/home/me" not in kept


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pytest.ini", "[pytest]\nregressgate_configs = perf"),
        ("setup.cfg", "[tool:pytest]\nregressgate_configs = perf"),
        ("tox.ini", "[pytest]\nregressgate_configs = perf"),
        ("pyproject.toml", "[tool.pytest.ini_options]\nregressgate_configs = 'perf'"),
        ("pyproject.toml", "[tool.pytest]\nregressgate_configs = 'perf'"),
    ],
)
def test_the_root_and_its_settings_are_found_from_a_subfolder(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    (tmp_path / "a" / "b").mkdir(parents=True)
    project = find_project(tmp_path / "a" / "b")
    assert (project.root, project.configs) == (tmp_path, tmp_path / "perf")
