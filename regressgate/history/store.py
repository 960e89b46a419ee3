"""The history folder: one file for each run, which is never changed or removed.

A file is named for its commit and its contents. So two writers never write different things to one name, two
copies of the store are joined by copying one over the other, and git has nothing to merge.
"""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import msgspec

from regressgate.history.model import HISTORY_FORMAT, Run
from regressgate.model.errors import RegressgateError
from regressgate.store.files import json_text, read_json, write_text

DEFAULT_STORE = "regressgate-history"  # the folder's name, and the branch's

_NAME = re.compile(r"\d{4}-\d\d/(\d{8}T\d{6}Z)-([0-9a-f]{12})-[0-9a-f]{12}\.json")


def run_name(run: Run) -> str:
    """Its path within the store. Names sort by the commit's date, and a report keeps its name."""
    digest = hashlib.sha256(run_bytes(replace(run, recorded=""))).hexdigest()
    return f"{run.committed[:7]}/{re.sub('[-:]', '', run.committed)}-{run.commit[:12]}-{digest[:12]}.json"


def run_text(run: Run) -> str:
    data = msgspec.to_builtins(run)
    for workload in data["workloads"]:
        readings = workload["readings"]
        workload["readings"] = [{k: v for k, v in each.items() if v is not None} for each in readings]
    return json_text(data) + "\n"


def run_bytes(run: Run) -> bytes:
    return run_text(run).encode(errors="backslashreplace")  # which JSON reads back as the same character


def add_run(folder: Path, run: Run) -> bool:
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


def load_runs(folder: Path, commits: int) -> tuple[list[Run], list[str]]:
    """The runs of the last so many commits, and what is wrong with each file that had to be left out."""
    runs, problems = [], []
    for name in newest((path.relative_to(folder).as_posix() for path in folder.glob("*/*.json")), commits):
        try:
            runs.append(read_json(folder / name, Run, HISTORY_FORMAT, "Restore it, or delete it."))
        except RegressgateError as error:
            problems.append(str(error))
    return runs, problems
