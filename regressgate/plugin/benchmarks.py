"""Benchmark tests as pytest's nodes. They are made by hand, since pytest's collection would import them."""

import unicodedata
from collections.abc import Iterator, Sequence

import pytest

from regressgate.config.discovery.suite import Suite
from regressgate.config.load import holds
from regressgate.config.project import Project
from regressgate.model.workload import Workload
from regressgate.plugin.items import WorkloadItem
from regressgate.plugin.options import is_typed

# The worker obeys these. On an item that only reports, they would hide a verdict.
_ACTIVE_MARKERS = ("skip", "skipif", "xfail", "parametrize", "usefixtures", "filterwarnings", "timeout")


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
