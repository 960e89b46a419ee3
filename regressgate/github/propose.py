"""Opens a pull request with the baselines that this job has just measured."""

from collections.abc import Mapping

from regressgate.config.project import Project
from regressgate.git.commands import GitError, git, git_paths
from regressgate.github.client import ApiError, Client
from regressgate.github.event import required
from regressgate.github.pulls import open_pull
from regressgate.model.errors import RegressgateError
from regressgate.report import escape, units

_TITLE = "Update the performance baselines"
_AUTHOR = ("github-actions[bot]", "41898282+github-actions[bot]@users.noreply.github.com")


def propose_baselines(project: Project, client: Client, environ: Mapping[str, str]) -> str:
    """Commit the baselines and nothing else, on a branch of this run's own. Says what was done."""
    ref = required(environ, "GITHUB_REF")
    if not ref.startswith("refs/heads/"):
        raise RegressgateError(
            f"A pull request needs a branch to go into, and {ref} is none. Run on a branch."
        )
    branch = (
        f"regressgate/baselines-{required(environ, 'GITHUB_RUN_ID')}-{environ.get('GITHUB_RUN_ATTEMPT', 1)}"
    )
    root, folder = project.root, str(project.baselines)
    measured = git(root, "rev-parse", "HEAD")
    git(root, "add", "--all", "--", folder)
    changed = git_paths(root, "diff", "--cached", "--name-only", "--", folder)
    if not changed:
        return "The baselines did not change, so no pull request was opened."

    name, email = _AUTHOR
    identity = ["-c", f"user.name={name}", "-c", f"user.email={email}"]
    git(root, *identity, "commit", "--quiet", "--no-verify", "--message", _TITLE, "--", folder)
    try:
        git(root, "push", "--quiet", "--no-verify", "origin", f"HEAD:refs/heads/{branch}")
    except GitError as error:
        raise GitError(f"{error}\nThe job needs the permission `contents: write`.") from None
    listed = "".join(f"- {escape.code(path)}\n" for path in changed[:100])
    body = f"Measured in CI at {measured}. {units.counted(len(changed), 'file')} changed:\n\n{listed}"
    try:
        pull = open_pull(client, branch=branch, base=ref.removeprefix("refs/heads/"), title=_TITLE, body=body)
    except ApiError as error:
        fix = (
            " Opening it needs the permission `pull-requests: write`, and the repository setting "
            '"Allow GitHub Actions to create and approve pull requests".'
        )
        hint = fix if error.status in (403, 404) else ""
        raise ApiError(f"Pushed {branch}, but could not open its pull request. {error}{hint}") from None
    return f"Opened {pull.html_url}"
