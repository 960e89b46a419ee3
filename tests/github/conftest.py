"""Servers on loopback for the tests to talk to. No test may see the variables of a real Actions job."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from tests.expected import expected
from tests.github.fake_github import FakeGitHub
from tests.github.gitea import reserved_port, start_gitea


def need(what, found):
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is needed; .ci/run installs it")
    return found


@pytest.fixture(autouse=True)
def no_real_job(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("GITHUB_", "RUNNER_", "ACTIONS_")) and name != "GITHUB_OPENAPI":
            monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(scope="session")
def openapi():
    path = need("GITHUB_OPENAPI, the path of api.github.com.json,", os.environ.get("GITHUB_OPENAPI"))
    return json.loads(Path(path).read_bytes())


@pytest.fixture
def github(openapi):
    with FakeGitHub(openapi) as server:
        yield server
    assert server.violations == []


@pytest.fixture(scope="session")
def gitea(tmp_path_factory):
    program = need("gitea", shutil.which("gitea"))
    with reserved_port() as port, start_gitea(program, tmp_path_factory.mktemp("gitea"), port) as server:
        yield server


@pytest.fixture(scope="session")
def actionlint():
    return need("actionlint", shutil.which("actionlint"))


@pytest.fixture
def job(monkeypatch, tmp_path):
    """Sets a job's variables and writes its event file."""

    def start(variables, event, **more):
        path = tmp_path / "event.json"
        path.write_text(json.dumps(event))
        for name, value in {**variables, "GITHUB_EVENT_PATH": path, **more}.items():
            monkeypatch.setenv(name, str(value))

    return start


@pytest.fixture
def assert_golden(tmp_path):
    """Holds a message to its file in golden/, without the commit ids and paths that differ between runs."""

    def check(name, message):
        text = re.sub(r"\b([0-9a-f]{40}|[0-9a-f]{10})\b", "COMMIT", str(message).strip()) + "\n"
        text = text.replace(str(tmp_path), "TMP")
        assert text == expected(Path(__file__).with_name("golden") / f"{name}.txt", text)

    return check
