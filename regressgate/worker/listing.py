"""The process that imports test modules and lists their benchmarks, so that the gate never has to."""

import faulthandler
import json
import os
import pickle
import sys
from pathlib import Path

import pytest

from regressgate.model.benchmark import BenchmarkTest, CollectedTests
from regressgate.worker import system
from regressgate.worker.imports import enter_side
from regressgate.worker.inner_pytest import InnerPytest
from regressgate.worker.messages import ListingJob


class _Lister(InnerPytest):
    def __init__(self, request: ListingJob) -> None:
        super().__init__(request.job.site.root)
        self._request = request
        self._wanted = {path for file in request.files for path in (file, *file.parents)}
        self.imported: set[str] = set()
        self.tests: list[BenchmarkTest] | None = None  # until pytest has got that far

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        return None if collection_path in self._wanted else True

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.Module):
            self.imported.add(collector.nodeid)
            self._request.trail.write_bytes(os.fsencode(collector.path))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self.tests = [self._describe(item) for item in session.items if self._is_benchmark(item)]
        return True

    def _is_benchmark(self, item: pytest.Item) -> bool:
        if not isinstance(item, pytest.Function):
            return False
        if self._request.late_askers & {item.originalname, *item.fixturenames}:
            return True
        # A parameter or a fixture of the project's may have the name, and nothing to do with timing.
        for fixture in reversed(item._fixtureinfo.name2fixturedefs.get("benchmark", ())):
            if "benchmark" not in fixture.argnames:
                return bool(fixture.func.__module__.startswith("pytest_benchmark."))
        return False

    def _describe(self, item: pytest.Item) -> BenchmarkTest:
        ours = list(item.iter_markers("regressgate"))  # the nearest first
        settings = {key: value for marker in reversed(ours) for key, value in marker.kwargs.items()}
        defined_in, line, _ = item.reportinfo()
        return BenchmarkTest(
            id=self.id_of(item),
            file=item.path.relative_to(self.root).as_posix(),
            line=max(line or 0, 0) + 1 if Path(defined_in) == item.path else 1,
            markers=tuple(sorted({marker.name for marker in item.iter_markers()})),
            settings=json.loads(json.dumps(settings, default=str)),
            positional=any(marker.args for marker in ours),
        )


def _torch_users() -> frozenset[str]:
    torch = sys.modules.get("torch")
    return frozenset(
        name.partition(".")[0]
        for name, module in list(sys.modules.items())
        if torch and getattr(module, "__dict__", {}).get("torch") is torch
    )


def run(address: str) -> None:
    """`address` is a file that holds the request."""
    system.end_with_parent()
    faulthandler.enable()
    request: ListingJob = pickle.loads(Path(address).read_bytes())
    enter_side(request.job)
    lister = _Lister(request)
    lister.run([request.start], request.job.site.scratch)
    if lister.tests is not None:
        listing = CollectedTests(
            tuple(lister.tests), lister.uncollected, frozenset(lister.imported), _torch_users()
        )
        request.answer.write_bytes(pickle.dumps(listing))
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # a thread that a module started must not keep us waiting
