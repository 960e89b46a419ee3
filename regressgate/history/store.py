"""The history folder: one file for each run, which is never changed or removed. It may be a git branch.

A file is named for its commit and its contents. So two writers never write different things to one name, two
copies of the store are joined by copying one over the other, and git has nothing to merge.
"""

import hashlib
import os
import random
import re
import tempfile
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from regressgate.git.commands import GitError, find_commit, git, git_paths, is_shallow, try_git
from regressgate.history.model import HISTORY_FORMAT, RecordedRun
from regressgate.model.errors import RegressgateError
from regressgate.store.files import json_text, read_json, write_text

DEFAULT_STORE = "regressgate-history"  # the folder's name, and the branch's

_NAME = re.compile(r"\d{4}-\d\d/(\d{8}T\d{6}Z)-([0-9a-f]{12})-[0-9a-f]{12}\.json")

_ATTEMPTS = 20
_QUIET = {"GIT_TERMINAL_PROMPT": "0"}
_PLAIN = ("-c", "core.sparseCheckout=false", "-c", "core.fsmonitor=false", "-c", "core.splitIndex=false")
_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "regressgate"), ("EMAIL", "regressgate@localhost"))
}


def run_name(run: RecordedRun) -> str:
    """Its path within the store. Names sort by the commit's date, and a report keeps its name."""
    digest = hashlib.sha256(run_bytes(replace(run, recorded=""))).hexdigest()
    return f"{run.committed[:7]}/{re.sub('[-:]', '', run.committed)}-{run.commit[:12]}-{digest[:12]}.json"


def run_text(run: RecordedRun) -> str:
    data = msgspec.to_builtins(run)
    for workload in data["workloads"]:
        readings = workload["readings"]
        workload["readings"] = [{k: v for k, v in each.items() if v is not None} for each in readings]
    return json_text(data) + "\n"


def run_bytes(run: RecordedRun) -> bytes:
    return run_text(run).encode(errors="backslashreplace")  # which JSON reads back as the same character


def add_run(folder: Path, run: RecordedRun) -> bool:
    """False when the store has it already."""
    path = folder / run_name(run)
    if path.exists():
        return False
    write_text(path, run_text(run))
    return True


def newest(names: Iterable[str], commits: int) -> list[str]:
    """Of any paths, those of runs of the last so many commits. A long history is never read whole."""
    ours = sorted((match.groups(), match[0]) for name in names if (match := _NAME.fullmatch(name)))
    wanted = set(sorted({commit for commit, _ in ours})[-commits:])
    return [name for commit, name in ours if commit in wanted]


def load_runs(folder: Path, commits: int) -> tuple[list[RecordedRun], list[str]]:
    """The runs of the last so many commits, and what is wrong with each file that had to be left out."""
    runs, problems = [], []
    for name in newest((path.relative_to(folder).as_posix() for path in folder.glob("*/*.json")), commits):
        try:
            runs.append(read_json(folder / name, RecordedRun, HISTORY_FORMAT, "Restore it, or delete it."))
        except RegressgateError as error:
            problems.append(str(error))
    return runs, problems


def push_runs(top: Path, branch: str, runs: Sequence[RecordedRun]) -> int:
    """Add runs to a branch on `origin`, and say how many it lacked.

    Nothing is forced. A writer that loses a race builds on the winner's commit and pushes again.
    """
    ref = f"refs/heads/{branch}"
    if try_git(top, "check-ref-format", ref) is None:
        raise GitError(f"'{branch}' cannot be the name of a branch. Choose another for --branch.")
    tip = _remote_tip(top, ref)
    for attempt in range(_ATTEMPTS):
        if tip:
            fetch_commit(top, tip)  # whole: the tip holds every file anyway, and writers may share a clone
        present = _names(top, tip) if tip else []
        if present and not newest(present, 1):
            raise GitError(
                f"The branch '{branch}' on origin holds other files and no history. "
                "Give --branch a name that is not in use."
            )
        new = {run_name(run): run for run in runs if run_name(run) not in present}
        if not new:
            return 0
        commit = _commit(top, tip, new)
        try:
            git(top, "push", "--quiet", "--no-verify", "origin", f"{commit}:{ref}", env=_QUIET)
            return len(new)
        except GitError as error:
            time.sleep(random.uniform(0.1, 0.3 * (attempt + 1)))
            tried, tip = tip, _remote_tip(top, ref)
            if tip == tried and attempt:  # nobody else has pushed, so it was no race
                raise GitError(f"{error}\nIn GitHub Actions the job needs `contents: write`.") from None
    raise GitError(f"Other writers moved '{branch}' {_ATTEMPTS} times in a row. Record this run again.")


def fetch_commit(top: Path, commit: str, *, alone: bool = False) -> None:
    """From `origin`, unless it is here. No ref moves. With `alone`, a shallow clone gets only it."""
    if not find_commit(top, commit):
        options = ["--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head", "--no-auto-gc"]
        options += ["--depth=1"] if alone and is_shallow(top) else []
        git(top, "fetch", *options, "--", "origin", commit, env=_QUIET)


def branch_tips(top: Path, branch: str) -> list[str]:
    """As last fetched from `origin`, and the local branch if there is one."""
    found = (find_commit(top, f"refs/{place}/{branch}") for place in ("remotes/origin", "heads"))
    return list(dict.fromkeys(filter(None, found)))


def load_branch(top: Path, branch: str, commits: int) -> tuple[list[RecordedRun], list[str]]:
    """As `load_runs` does from a folder."""
    with tempfile.TemporaryDirectory(prefix="regressgate-") as scratch:
        env = {"GIT_INDEX_FILE": f"{scratch}/index"}
        for tip in branch_tips(top, branch):
            wanted = "".join(f"{name}\0" for name in newest(_names(top, tip), commits))
            _read_tree(top, tip, env)
            copy = [
                "checkout-index",
                "--force",
                f"--prefix={Path(scratch).as_posix()}/runs/",
                "-z",
                "--stdin",
            ]
            git(top, *_PLAIN, *copy, stdin=wanted.encode(), env=env)
        runs, problems = load_runs(Path(scratch, "runs"), commits)
        return runs, [
            problem.replace(f"{Path(scratch, 'runs')}{os.sep}", f"{branch}:") for problem in problems
        ]


def _remote_tip(top: Path, ref: str) -> str | None:
    listed = (line.split("\t") for line in git(top, "ls-remote", "origin", ref, env=_QUIET).splitlines())
    return next((commit for commit, name in listed if name == ref), None)


def _names(top: Path, commit: str) -> list[str]:
    return git_paths(top, "ls-tree", "-r", "--full-tree", "--name-only", commit)


def _read_tree(top: Path, commit: str, env: dict[str, str]) -> None:
    git(top, *_PLAIN, "read-tree", "--no-recurse-submodules", commit, env=env)


def _commit(top: Path, tip: str | None, runs: dict[str, RecordedRun]) -> str:
    with tempfile.TemporaryDirectory(prefix="regressgate-") as scratch:
        env = {"GIT_INDEX_FILE": f"{scratch}/index", **_IDENTITY}
        if tip:
            _read_tree(top, tip, env)
        for name, run in runs.items():
            blob = git(top, "hash-object", "-w", "--stdin", stdin=run_bytes(run))
            git(top, *_PLAIN, "update-index", "--add", "--cacheinfo", f"100644,{blob},{name}", env=env)
        tree = git(top, *_PLAIN, "write-tree", env=env)
        message = f"Record {', '.join(dict.fromkeys(run.commit[:10] for run in runs.values()))}"
        return git(top, "commit-tree", "-m", message, *(["-p", tip] if tip else []), tree, env=env)
