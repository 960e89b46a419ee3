import subprocess
import sys

import pytest

from regressgate.cli import main
from regressgate.config.load import load_workloads
from regressgate.config.project import find_project


@pytest.fixture(autouse=True)
def empty_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_starter_runs_as_it_is(tmp_path):
    assert main(["init"]) == 0
    command = [sys.executable, "-m", "regressgate", "profile", "example"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "aten::addmm" in done.stdout


def test_the_starters_commented_examples_are_valid(tmp_path):
    main(["init"])
    file = tmp_path / "configs/regressgate.yaml"
    lines = [line for line in file.read_text().splitlines() if not (line.endswith(".") and "# A" in line)]
    file.write_text("\n".join(line.replace("# ", "", line.lstrip().startswith("#")) for line in lines))
    ids = [workload.id for workload in load_workloads(find_project()).workloads]
    assert ids == ["example[depth=2]", "example[depth=8]", "encoder", "solver"]


def test_files_that_are_there_are_never_overwritten(tmp_path):
    for name in ("configs/regressgate.yaml", "src/perf_workloads.py", ".github/workflows/regressgate.yml"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("mine = 1")
    before = contents(tmp_path)
    assert main(["init", "--github", "--action", "acme/gate@v1"]) == 0
    after = contents(tmp_path)
    assert before.items() < after.items()
    assert load_workloads(find_project()).one("example").factory == "perf_workloads_2:mlp"

    assert main(["init", "--github", "--action", "acme/gate@v2"]) == 0
    assert contents(tmp_path) == after


def test_it_writes_where_the_project_keeps_workloads_from_any_folder(tmp_path, monkeypatch):
    (tmp_path / "pytest.ini").write_text("[pytest]\nregressgate_configs = perf/gate\n")
    (tmp_path / "docs").mkdir()
    monkeypatch.chdir(tmp_path / "docs")
    main(["init"])
    assert load_workloads(find_project()).one("example").file == "perf/gate/regressgate.yaml"


@pytest.mark.parametrize(
    "options",
    [
        ["--shards", "2"],
        ["--github", "--action", "acme/gate"],
        ["--github", "--action", "acme/gate@v1", "--shards", "0"],
    ],
    ids=["shards alone", "no ref", "no shards"],
)
def test_bad_options_write_nothing(tmp_path, capsys, options, wording):
    assert main(["init", *options]) == 2
    wording(capsys.readouterr().err)
    assert contents(tmp_path) == {}
