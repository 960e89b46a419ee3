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

from regressgate.git.checkout import copy_out
from regressgate.git.commands import GitError, blobs_at, fetch, find_commit, git, own_index, try_git
from regressgate.history.model import HISTORY_FORMAT, RecordedRun
from regressgate.model.errors import RegressgateError
from regressgate.store.files import json_text, read_json, write_text

DEFAULT_STORE = "regressgate-history"  # the folder's name, and the branch's

_NAME = re.compile(r"\d{4}-\d\d/(\d{8}T\d{6}Z)-([0-9a-f]{12})-[0-9a-f]{12}\.json")

_ATTEMPTS = 20
_NO_PROMPT = {"GIT_TERMINAL_PROMPT": "0"}
_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "regressgate"), ("EMAIL", "regressgate@localhost"))
}


def run_name(run: RecordedRun) -> str:
    """The run's path in the store. Names sort by the commit's date, and a report keeps its name."""
    digest = hashlib.sha256(run_bytes(replace(run, recorded=""))).hexdigest()
    return f"{run.committed[:7]}/{re.sub('[-:]', '', run.committed)}-{run.commit[:12]}-{digest[:12]}.json"


def run_bytes(run: RecordedRun) -> bytes:
    data = msgspec.to_builtins(run)
    for workload in data["workloads"]:
        readings = workload["readings"]
        workload["readings"] = [{k: v for k, v in each.items() if v is not None} for each in readings]
    return (json_text(data) + "\n").encode(errors="backslashreplace")  # JSON reads such an escape back


def add_run(folder: Path, run: RecordedRun) -> bool:
    """Write a run to the store, and return False if it was there already."""
    path = folder / run_name(run)
    if path.exists():
        return False
    write_text(path, run_bytes(run).decode())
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
        present = blobs_at(top, tip) if tip else {}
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
            git(top, "push", "--quiet", "--no-verify", "origin", f"{commit}:{ref}", env=_NO_PROMPT)
            return len(new)
        except GitError as error:
            time.sleep(random.uniform(0.1, 0.3 * (attempt + 1)))
            tried, tip = tip, _remote_tip(top, ref)
            if tip == tried and attempt:  # nobody else has pushed, so it was no race
                raise GitError(
                    f"{error}\nIn GitHub Actions the job needs `contents: write`.", "push"
                ) from None
    raise GitError(f"Other writers moved '{branch}' {_ATTEMPTS} times in a row. Record this run again.")


def fetch_commit(top: Path, commit: str, *, alone: bool = False) -> None:
    """Fetch a commit that is missing, and move no ref. With `alone`, a shallow clone gets no ancestors."""
    if not find_commit(top, commit):
        fetch(top, [commit], "--no-write-fetch-head", depth="--depth=1" if alone else None)


def load_branch(top: Path, branch: str, commits: int) -> tuple[list[RecordedRun], list[str]]:
    """What `load_runs` gives, for a branch as last fetched from `origin` and for the local one."""
    with tempfile.TemporaryDirectory(prefix="regressgate-") as scratch:
        for place in ("remotes/origin", "heads"):
            if tip := find_commit(top, f"refs/{place}/{branch}"):
                copy_out(top, tip, Path(scratch), newest(blobs_at(top, tip), commits))
        runs, problems = load_runs(Path(scratch), commits)
    return runs, [problem.replace(scratch + os.sep, f"{branch}:") for problem in problems]


def _remote_tip(top: Path, ref: str) -> str | None:
    listed = (line.split("\t") for line in git(top, "ls-remote", "origin", ref, env=_NO_PROMPT).splitlines())
    return next((commit for commit, name in listed if name == ref), None)


def _commit(top: Path, tip: str | None, runs: dict[str, RecordedRun]) -> str:
    with own_index(top, tip, _IDENTITY) as index_git:
        for name, run in runs.items():
            blob = git(top, "hash-object", "-w", "--stdin", stdin=run_bytes(run))
            index_git("update-index", "--add", "--cacheinfo", f"100644,{blob},{name}")
        message = f"Record {', '.join(dict.fromkeys(run.commit[:10] for run in runs.values()))}"
        parents = ["-p", tip] if tip else []
        return index_git("commit-tree", "-m", message, *parents, index_git("write-tree"))
