"""Workload files and workloads as pytest's nodes. An item only reports a verdict that is already decided."""

import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from regressgate.config.discovery.suite import Suite
from regressgate.config.load import holds
from regressgate.config.project import Project
from regressgate.model.report import Report, fails
from regressgate.model.workload import Workload
from regressgate.plugin.options import is_typed
from regressgate.report.terminal import explain

REPORT = pytest.StashKey[Report]()

# The worker obeys these. On an item that only reports, they would hide a verdict.
_ACTIVE_MARKERS = ("skip", "skipif", "xfail", "parametrize", "usefixtures", "filterwarnings", "timeout")


class WorkloadFile(pytest.File):
    def __init__(self, *, workloads: Sequence[Workload], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._workloads = workloads

    def collect(self) -> Iterator[pytest.Item]:
        for workload in self._workloads:
            # As text, so that pytest splits off a matrix's brackets as it does for the ids that --lf keeps.
            nodeid = f"{self.nodeid}::{workload.id}"
            yield WorkloadItem.from_parent(self, name=workload.id, nodeid=nodeid, workload=workload)


class WorkloadItem(pytest.Item):
    fixturenames: Sequence[str] = ()  # the hooks of a project with benchmarks ask this of every item

    def __init__(self, *, workload: Workload, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.workload = workload

    def runtest(self) -> None:
        report = self.config.stash[REPORT]
        comparison = next(found for found in report.workloads if found.id == self.workload.id)
        self.user_properties.append(("regressgate_verdict", comparison.verdict))
        if report.errors or fails(comparison.verdict, report.strict):
            pytest.fail("\n".join([*report.errors, explain(comparison, report)]), pytrace=False)
        if comparison.verdict == "skipped":
            pytest.skip(comparison.reason or "")

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self.workload.lines.get("", 1) - 1, f"workload {self.name}"


class _BenchmarkFile(pytest.File):
    tests: Sequence[Workload] = ()

    def collect(self) -> Iterator[pytest.Item]:
        for test in self.tests:
            name = test.id.removeprefix(f"{test.file}::")
            yield WorkloadItem.from_parent(self, name=name, nodeid=test.id, workload=test)


def named_tests(word: str, config: pytest.Config, project: Project, suite: Suite) -> list[Workload]:
    """Those that a path or a node id on the command line stands for."""
    path, colons, rest = word.partition("::")
    file = project.shown((config.invocation_params.dir / path).resolve())
    # Any workload can be named as FILE::ID, and a test's id begins with its file already.
    name = rest if rest.partition("::")[0] == file else file + colons + rest
    return [test for test in suite.workloads if holds(unicodedata.normalize("NFC", name), test)]


def benchmark_items(session: pytest.Session, tests: Sequence[Workload], suite: Suite) -> list[pytest.Item]:
    """The tests as nodes. They are made by hand, since pytest's collection would import them."""
    config = session.config
    items: list[pytest.Item] = []
    for file in dict.fromkeys(test.file for test in tests):
        node = _BenchmarkFile.from_parent(session, path=config.rootpath / file, name=file, nodeid=file)
        node.tests = [test for test in tests if test.file == file]
        items += session.genitems(node)
    # A `-m` in `addopts` keeps benchmarks out of ordinary runs, and must not keep them from the gate.
    if config.option.markexpr and is_typed(config.option.markexpr, config):
        for item in items:
            for name in set(suite.markers.get(item.nodeid, ())).difference(_ACTIVE_MARKERS):
                config.addinivalue_line("markers", name)  # its conftest may not be loaded here
                item.add_marker(name)
    return items
