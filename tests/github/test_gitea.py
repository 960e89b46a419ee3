"""The whole flow against a real server."""

from regressgate.cli import main
from regressgate.github.comment import read_marker
from regressgate.report.terminal import headline
from regressgate.store.reports import save_report
from tests.github.fake_github import workflow_run_event
from tests.github.repositories import commit, git
from tests.report.examples import Rendered, passing, regressed, report_of


def comments(gitea, repository, number):
    return gitea.api("gate", "GET", f"/repos/{repository}/issues/{number}/comments")


def test_two_gates_each_create_and_edit_their_own_comment(gitea, job, tmp_path):
    repository = gitea.api("gate", "POST", "/user/repos", name="models", auto_init=True)["full_name"]
    gitea.commit("gate", repository, "first", new_branch="topic")
    pull = gitea.api("gate", "POST", f"/repos/{repository}/pulls", head="topic", base="main", title="Change")

    def comment(pull, report, name):
        save_report(tmp_path, report)
        job(gitea.variables("gate", repository), {"pull_request": pull})
        assert main(["comment", str(tmp_path), "--name", name]) == 0

    comment(pull, report_of(regressed()), "cpu")
    [first] = comments(gitea, repository, 1)
    gitea.api("visitor", "POST", f"/repos/{repository}/issues/1/comments", body=first["body"])
    comment(pull, report_of(regressed("gpu-model")), "gpu")

    second = gitea.commit("gate", repository, "second", branch="topic")
    pushed = gitea.api("gate", "GET", f"/repos/{repository}/pulls/1")
    comment(pushed, report_of(passing()), "cpu")
    comment(pull, report_of(regressed()), "cpu")  # the first commit's run, again and late

    cpu, copy, gpu = comments(gitea, repository, 1)
    assert cpu["id"] == first["id"]
    assert headline(report_of(passing())) in cpu["body"]
    assert second in cpu["body"]
    assert copy["body"] == first["body"]
    assert "gpu-model" in gpu["body"]


def test_a_forks_pull_request_gets_its_comment(gitea, job, tmp_path):
    repository = gitea.api("gate", "POST", "/user/repos", name="forked", auto_init=True)["full_name"]
    fork = gitea.api("visitor", "POST", f"/repos/{repository}/forks", name="forked")["full_name"]
    head = gitea.commit("visitor", fork, "change", new_branch="topic")
    gitea.api(
        "visitor", "POST", f"/repos/{repository}/pulls", head="visitor:topic", base="main", title="Change"
    )
    save_report(tmp_path, report_of(regressed()))
    job(gitea.variables("gate", repository), workflow_run_event(head, head=fork))
    assert main(["comment", str(tmp_path)]) == 0
    [comment] = comments(gitea, repository, 1)
    assert read_marker(comment["body"]).commit == head
    assert head in Rendered(comment["body"]).prose


def test_new_baselines_and_nothing_else_become_a_pull_request(
    gitea, job, tmp_path, monkeypatch, capsys, assert_golden
):
    repository = gitea.api("gate", "POST", "/user/repos", name="refreshed")["full_name"]
    clone = tmp_path / "clone"
    git(tmp_path, "init", "--initial-branch=main", clone)
    commit(clone, {"baselines/gone.json": "{}", "model.py": ""})
    git(clone, "remote", "add", "origin", f"{gitea.url}/{repository}.git")
    git(clone, "config", "http.extraheader", f"Authorization: token {gitea.tokens['gate']}")
    git(clone, "push", "origin", "main")
    monkeypatch.chdir(clone)
    job(gitea.variables("gate", repository), {}, GITHUB_REF="refs/heads/main", GITHUB_RUN_ID=5)
    assert main(["action", "propose"]) == 0
    assert_golden("nothing-to-propose", capsys.readouterr().out)

    (clone / "baselines/gone.json").unlink()
    (clone / "baselines/mlp.json").write_text('{"format": 1}')
    (clone / "model.py").write_text("built = True")
    assert main(["action", "propose"]) == 0
    files = gitea.api("gate", "GET", f"/repos/{repository}/pulls/1/files")
    assert [file["filename"] for file in files] == ["baselines/gone.json", "baselines/mlp.json"]
