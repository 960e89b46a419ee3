"""Finds the recorded runs, and makes timelines of the workloads asked for."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from regressgate.git.commands import find_top
from regressgate.history.branch import branch_tips, load_branch
from regressgate.history.model import Run, Timeline
from regressgate.history.store import DEFAULT_STORE, load_runs
from regressgate.history.timelines import timelines
from regressgate.model.errors import RegressgateError, suggest


def read_history(
    root: Path, names: Sequence[str], *, store: Path | None, branch: str | None, commits: int
) -> tuple[list[Timeline], list[str]]:
    """The timelines, and the files left out. With neither place named, both usual ones are read."""
    if store is None and branch is None:
        store, branch = root / DEFAULT_STORE, DEFAULT_STORE
    top = find_top(root)
    found = [load_runs(store, commits)] if store else []
    found += [load_branch(top, branch, commits)] if top and branch and branch_tips(top, branch) else []
    runs = [run for runs, _ in found for run in runs]
    problems = [problem for _, problems in found for problem in problems]
    if not runs:
        places = [*([f"in {store}"] if store else []), *([f"on the branch '{branch}'"] if branch else [])]
        fix = "Record one with `regressgate history --record REPORT_DIR`"
        fix += (
            f", or get CI's with `git fetch origin {branch}:refs/remotes/origin/{branch}`" if branch else ""
        )
        raise RegressgateError(problems[0] if problems else f"There is no run {' or '.join(places)}. {fix}.")
    return timelines(_only(runs, names) if names else runs), problems


def _only(runs: Sequence[Run], names: Sequence[str]) -> list[Run]:
    """By id, by pattern, or by a whole matrix, module or folder. The workload may be gone by now."""
    ids = {workload.id for run in runs for workload in run.workloads}
    chosen: set[str] = set()
    for name in (unicodedata.normalize("NFC", name) for name in names):
        found = (
            ids & {name}
            or {each for each in ids if each.startswith((f"{name}[", f"{name}::", f"{name.rstrip('/')}/"))}
            or {each for each in ids if fnmatchcase(each, name)}
        )
        if not found:
            raise RegressgateError(f"No recorded run has a workload '{name}'. {suggest(name, ids)}")
        chosen |= found
    return [replace(run, workloads=tuple(w for w in run.workloads if w.id in chosen)) for run in runs]
