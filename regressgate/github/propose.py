"""Opens a pull request with the baselines that this job has just measured."""

from collections.abc import Mapping

from regressgate.config.project import Project
from regressgate.git.commands import GitError, git, git_paths
from regressgate.github.client import ApiError, Client
from regressgate.github.event import Pull, required
from regressgate.model.errors import RegressgateError
from regressgate.report import escape, units

_TITLE = "Update the performance baselines"
_BOT = "github-actions[bot]"
_IDENTITY = ("-c", f"user.name={_BOT}", "-c", f"user.email=41898282+{_BOT}@users.noreply.github.com")


def propose_baselines(project: Project, client: Client, environ: Mapping[str, str]) -> str:
    """Commit the baselines and nothing else, on a branch of this run's own. Says what was done."""
    ref = required(environ, "GITHUB_REF")
    if not ref.startswith("refs/heads/"):
        raise RegressgateError(
            f"A pull request needs a branch to go into, and {ref} is none. Run on a branch."
        )
    run = f"{required(environ, 'GITHUB_RUN_ID')}-{environ.get('GITHUB_RUN_ATTEMPT', 1)}"
    branch = f"regressgate/baselines-{run}"
    root, folder = project.root, str(project.baselines)
    measured = git(root, "rev-parse", "HEAD")
    git(root, "add", "--all", "--", folder)
    changed = git_paths(root, "diff", "--cached", "--name-only", "--", folder)
    if not changed:
        return "The baselines did not change, so no pull request was opened."

    git(root, *_IDENTITY, "commit", "--quiet", "--no-verify", "--message", _TITLE, "--", folder)
    try:
        git(root, "push", "--quiet", "--no-verify", "origin", f"HEAD:refs/heads/{branch}")
    except GitError as error:
        raise GitError(f"{error}\nThe job needs the permission `contents: write`.", error.command) from None
    listed = "".join(f"- {escape.code(path)}\n" for path in changed[:100])
    body = f"Measured in CI at {measured}. {units.counted(len(changed), 'file')} changed:\n\n{listed}"
    try:
        pull = open_pull(client, branch=branch, base=ref.removeprefix("refs/heads/"), title=_TITLE, body=body)
    except ApiError as error:
        problem = f"Pushed {branch}, but could not open its pull request. {error}"
        if error.status in (403, 404):
            problem += (
                " Opening it needs the permission `pull-requests: write`, and the repository setting "
                '"Allow GitHub Actions to create and approve pull requests".'
            )
        raise ApiError(problem, error.status) from None
    return f"Opened {pull.html_url}"


def open_pull(client: Client, *, branch: str, base: str, title: str, body: str) -> Pull:
    def find() -> Pull | None:
        return next(iter(client.open_pulls(client.repository, branch)), None)

    request = {"title": title, "body": body, "head": branch, "base": base}
    return client.write("POST", f"{client.repo_url}/pulls", Pull, request, find)
