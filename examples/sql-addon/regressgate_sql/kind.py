"""`kind: sql`: a folder of queries, run on an SQLite database in memory."""

import sqlite3
from dataclasses import dataclass
from pathlib import Path

from regressgate.model.errors import SettingError
from regressgate.model.fields import Count
from regressgate.model.metric import Metric
from regressgate.model.subject import Site, Subject
from regressgate.model.workload import Workload
from regressgate.workloads import Kind

THROUGHPUT = Metric("throughput", "queries/s", category="time", better="higher", threshold=0.5)


@dataclass(frozen=True)
class SqlParams:
    """The workload's `params`. regressgate validates them by these annotations."""

    setup: str  # a script that creates and fills the tables
    queries: str = "queries"  # a folder with one query in each .sql file
    cache_pages: Count = 2000


class Queries(Subject):
    """One iteration runs each query once."""

    def __init__(self, site: Site) -> None:
        params: SqlParams = site.workload.params
        self._database = sqlite3.connect(":memory:")
        self._database.execute(f"PRAGMA cache_size = {params.cache_pages}")
        self._database.executescript((site.root / params.setup).read_text("utf-8"))
        files = sorted((site.root / params.queries).glob("*.sql"))
        self.queries = {file.stem: file.read_text("utf-8") for file in files}

    def run_query(self, name: str) -> list[object]:
        return self._database.execute(self.queries[name]).fetchall()

    def call(self) -> object:
        return {name: self.run_query(name) for name in self.queries}

    def read_metrics(self, iteration_ns: float) -> dict[Metric, float]:
        return {THROUGHPUT: len(self.queries) / iteration_ns * 1e9}


def _check(workload: Workload, root: Path) -> None:
    params: SqlParams = workload.params
    if not (root / params.setup).is_file():
        raise SettingError("params.setup", f"there is no file {params.setup}. Correct the path.")
    if not any((root / params.queries).glob("*.sql")):
        raise SettingError("params.queries", f"{params.queries} holds no .sql file. Add one.")


def _files(workload: Workload, root: Path) -> tuple[str, ...]:
    return workload.params.setup, workload.params.queries


KIND = Kind(
    open=Queries,
    profilers=("queries", "none"),
    params=SqlParams,
    preload=("sqlite3",),
    check=_check,
    files=_files,
)
