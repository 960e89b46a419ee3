"""Questions to git. Nothing here changes the user's work tree, index or refs."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from regressgate.model.errors import RegressgateError

# A hook or `git bisect run` sets these for its own repository and index.
_INHERITED = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE", "GIT_PREFIX")


class GitError(RegressgateError):
    pass


def git(folder: Path, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> str:
    """What the command printed, without the last line break."""
    variables = {name: value for name, value in os.environ.items() if name not in _INHERITED}
    variables |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_LITERAL_PATHSPECS": "1", **(env or {})}
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, input=stdin, env=variables, capture_output=True, check=False
        )
    except OSError as error:
        raise GitError(f"Cannot run git in {folder}: {error.strerror}. Install git.") from None
    if done.returncode:
        raise GitError(f"`git {arguments[0]}` failed in {folder}: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def try_git(folder: Path, *arguments: str) -> str | None:
    try:
        return git(folder, *arguments)
    except GitError:
        return None


def git_paths(folder: Path, command: str, *arguments: str) -> list[str]:
    """The entries that a command lists, whatever characters they hold."""
    return [entry for entry in git(folder, command, "-z", *arguments).split("\0") if entry]


def find_top(folder: Path) -> Path | None:
    """The top of the work tree; None outside git."""
    top = try_git(folder, "rev-parse", "--show-toplevel")
    return Path(top).resolve() if top else None


def find_commit(folder: Path, ref: str) -> str | None:
    return try_git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")


def require_commit(folder: Path, ref: str) -> str:
    git(folder, "rev-parse", "--git-dir")  # outside a repository, git's own message says it best
    if commit := find_commit(folder, ref):
        return commit
    if is_shallow(folder):
        raise GitError(
            f"This clone is shallow and lacks '{ref}'. Fetch it with `git fetch --unshallow origin "
            "'+refs/heads/*:refs/remotes/origin/*'`, or give actions/checkout `fetch-depth: 0`."
        )
    hint = (
        f"Did you mean origin/{ref}?"
        if find_commit(folder, f"origin/{ref}")
        else "Check the name, or `git fetch` it."
    )
    raise GitError(f"'{ref}' is not a commit in this repository. {hint}")


def is_shallow(folder: Path) -> bool:
    return try_git(folder, "rev-parse", "--is-shallow-repository") == "true"


def changed_files(top: Path, commit: str) -> list[str]:
    """The tracked files in which the work tree differs from a commit, relative to the top."""
    return git_paths(top, "diff", "--name-only", "--no-renames", commit, "--")


def blobs_at(top: Path, commit: str) -> dict[str, str]:
    """The object id of each file of a commit. A submodule's is its commit."""
    entries = (entry.split("\t", 1) for entry in git_paths(top, "ls-tree", "-r", "--full-tree", commit))
    return {path: about.split()[2] for about, path in entries}


def blobs_now(top: Path, paths: Sequence[str]) -> dict[str, str]:
    """The object ids that these files would have if they were committed as they are."""
    files = [path for path in paths if (top / path).is_file() and "\n" not in path]
    listed = os.fsencode("".join(f"./{path}\n" for path in files))
    return dict(zip(files, git(top, "hash-object", "--stdin-paths", stdin=listed).split(), strict=True))
