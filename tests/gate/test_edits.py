import json

import pytest

from regressgate.cli import main
from regressgate.config.project import Project, find_project
from regressgate.gate.edits import add_edits, describe_edits
from regressgate.measure.sides import project_on_base
from regressgate.store.reports import load_report, save_report
from tests.github.fake_github import pull_request_event
from tests.github.repositories import commit, git, merge_for_pull_request, shallow_checkout
from tests.report.examples import passing, report_of

CONFIG = """\
regressgate: 1
defaults: {kind: python, factory: "model:make", threshold: 5%}
workloads:
  a: {params: {size: 64}}
  b: {threads: 1}
"""
FILES = {
    "configs/perf.yaml": CONFIG,
    "baselines/a.json": '{\n"format": 1\n}\n',
    "baselines/theirs.json": "{}",
}
THE_ERROR = r"(?s)(?<=: ).*"  # that an edit quotes, which holds a parser's words


def edits(tmp_path, changes, base=FILES):
    for side, files in {"base": base, "head": FILES | changes}.items():
        for name, text in files.items():
            if text is not None:
                (tmp_path / side / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / side / name).write_bytes(text.encode())
    head = Project.at(tmp_path / "head")
    return describe_edits(head, project_on_base(head, tmp_path / "base")[0], tmp_path / "base")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("5%", "20%"),
        ("size: 64", "size: 8"),
        ("threads: 1", "enabled: false"),
        ("threads: 1", "output: false"),
        ("threads: 1", "ops: {mm: {ignore: true}}"),
        ("threads: 1", "env: {KEY: secret}"),
        ("  b:", "  c:"),
    ],
    ids=["threshold", "params", "disabled", "output", "op", "env", "renamed"],
)
def test_an_edit_to_a_workload_file_is_told(tmp_path, old, new, wording):
    wording(*edits(tmp_path, {"configs/perf.yaml": CONFIG.replace(old, new)}))


@pytest.mark.parametrize(
    "changes",
    [
        {"baselines/a.json": '{"format": 1, "x": 2}'},
        {"baselines/a.json": None},
        {"baselines/b.accepted.json": "{}"},
    ],
    ids=["updated", "removed", "accepted"],
)
def test_an_edit_to_the_baselines_is_told(tmp_path, changes, wording):
    wording(*edits(tmp_path, changes))


def test_moves_comments_line_ends_and_other_tools_files_are_no_edit(tmp_path):
    changes = {name: text.replace("\n", "\r\n") for name, text in FILES.items()}
    changes |= {
        "configs/perf.yaml": None,
        "configs/moved.yml": f"# Why.\n{CONFIG}",
        "baselines/theirs.json": "1",
    }
    assert edits(tmp_path, changes) == ()


def test_a_base_without_workload_files_or_with_broken_ones_is_no_error(tmp_path, wording):
    wording(edits(tmp_path / "none", {}, {})[0])
    wording(edits(tmp_path, {}, {"configs/perf.yaml": CONFIG + "  c: ["})[0], foreign=THE_ERROR)


def test_the_action_tells_the_edits_of_a_pull_request_judged_against_baselines(
    tmp_path, monkeypatch, wording
):
    origin = tmp_path / "origin"
    git(tmp_path, "init", "--initial-branch=main", origin)
    commit(origin, {f"ml/{name}": text for name, text in (FILES | {"pytest.ini": ""}).items()})
    git(origin, "checkout", "-b", "topic")
    head = commit(origin, {"ml/baselines/a.json": '{"format": 1, "slower": true}'})
    clone = shallow_checkout(origin, merge_for_pull_request(origin), tmp_path / "clone")
    (tmp_path / "event.json").write_text(json.dumps(pull_request_event(head)))
    monkeypatch.setenv("GITHUB_EVENT_PATH", str(tmp_path / "event.json"))
    monkeypatch.chdir(clone / "ml")
    save_report(tmp_path / "report", report_of(passing("a"), mode="stored"))

    assert main(["action", "edits", str(tmp_path / "report")]) == 0
    wording(*load_report(tmp_path / "report").edits)
    assert git(clone, "status", "--porcelain") == ""


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pytest.ini", "[pytest]\naddopts = -q --regressgate-threshold 50% tests"),
        ("pyproject.toml", '[tool.pytest.ini_options]\nregressgate_benchmarks = ["a", "b"]'),
    ],
    ids=["addopts", "benchmarks"],
)
def test_an_edit_to_the_gates_settings_is_told(tmp_path, name, text, wording):
    empty = {"a/.keep": "", "b/.keep": ""}
    wording(*edits(tmp_path, {name: text} | empty))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pytest.ini", "[pytest]\naddopts = -q\nxfail_strict = true"),
        (".github/workflows/docs.yml", "name: docs"),
    ],
)
def test_an_edit_to_other_settings_is_not_told(tmp_path, name, text):
    assert edits(tmp_path, {name: text}) == ()


@pytest.mark.parametrize("mode", ["paired", "stored"])
def test_base_is_read_with_its_own_settings_and_an_edited_workflow_is_told(tmp_path, mode, wording):
    head, workflow = tmp_path / "head", "- uses: acme/regressgate@v1\n"
    git(tmp_path, "init", head)
    files = {f"ml/{name}": text for name, text in (FILES | {"pytest.ini": ""}).items()}
    start = commit(head, files | {f".github/workflows/{name}.yml": workflow for name in ("perf", "same")})
    git(tmp_path, "clone", head, tmp_path / "base")
    changes = {
        "ml/pytest.ini": "[pytest]\nregressgate_configs = fewer\n",
        "ml/fewer/perf.yaml": CONFIG.replace("  b: {threads: 1}\n", ""),
        ".github/workflows/perf.yml": workflow + "  with: {threshold: 50%}\n",
        ".github/workflows/same.yml": f"# Why.\n\n{workflow}",
    }
    commit(head, changes)
    project = find_project(head / "ml")
    if mode == "paired":
        told = describe_edits(project, project_on_base(project, tmp_path / "base/ml")[0], tmp_path / "base")
    else:
        told = add_edits(report_of(), project, start).edits
    wording(*told)


def test_settings_that_base_cannot_read_are_told(tmp_path, wording):
    [sentence] = edits(tmp_path, {}, FILES | {"pyproject.toml": "[tool"})
    wording(sentence, foreign=THE_ERROR)
