"""The Action's `history` task, with its real install of the light dependencies."""

import pytest

from regressgate.history.store import load_branch
from regressgate.store.reports import save_report
from tests.github.repositories import commit, git, shallow_checkout
from tests.github.test_action import action, python, wheels  # noqa: F401
from tests.report.examples import passing, report_of


def finished(event):
    return {"action": "completed", "workflow_run": {"id": 9, "event": event}}


@pytest.fixture
def origin(tmp_path):
    git(tmp_path, "init", "--initial-branch=main", "origin")
    return tmp_path / "origin"


@pytest.mark.parametrize("artifact", ["regressgate-report", "regressgate-shard-1"])
def test_a_run_is_pushed_to_the_history_branch_though_main_has_moved_on(action, origin, tmp_path, artifact):  # noqa: F811
    measured = commit(origin, {"model.py": ""})
    commit(origin, {"regressgate/__init__.py": "raise SystemExit('The project was run.')"})
    for name, machine in {"regressgate-report": "cpu A; cpu B", artifact: "cpu A"}.items():
        save_report(
            tmp_path / "artifacts" / name, report_of(passing(), head_commit=measured, machine=machine)
        )

    outcome = action(finished("push"), shallow_checkout(origin, "main", tmp_path / "clone"), task="history")

    assert not outcome.failed, outcome.log
    [run], _ = load_branch(origin, "regressgate-history", 10)
    assert (run.commit, run.subject, run.machine) == (measured, "Change model.py", "cpu A")


def test_a_pull_requests_run_is_refused(action, assert_golden):  # noqa: F811
    outcome = action(finished("pull_request"), task="history")
    assert outcome.failed
    assert_golden(
        "not-history", next(line for line in outcome.log.splitlines() if line.startswith("::error"))
    )
