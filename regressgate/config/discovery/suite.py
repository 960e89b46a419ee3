"""Tests that use pytest-benchmark's fixture, as workloads. The `regressgate` marker holds their settings."""

import functools
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from regressgate.config.convert import field_hints
from regressgate.config.discovery.suspects import find_sources, find_suspects, read_source
from regressgate.config.discovery.torch_use import TorchUse
from regressgate.config.nodes import Node, NodeError
from regressgate.config.project import Project
from regressgate.config.workloads import read_settings
from regressgate.model.benchmark import (
    BENCHMARK_KIND,
    BenchmarkParams,
    BenchmarkTest,
    CollectedTests,
    Problem,
    failed,
)
from regressgate.model.errors import RegressgateError, suggest
from regressgate.model.notes import IgnoredTests, Note, UncollectedTests
from regressgate.model.subject import Site
from regressgate.model.workload import Settings, Workload
from regressgate.worker import start as start_script
from regressgate.worker.messages import Job, ListingJob
from regressgate.worker.system import env_without_coverage, wait_and_end
from regressgate.workloads import KINDS

_MARKER_KEYS = field_hints(Settings).keys() - {"kind", "params", "factory", "backend", "run", "trace"}

_TIMEOUT_S = 2.5 * Settings.timeout  # libraries may load from a cold disk


@dataclass(frozen=True)
class Suite:
    """A project's benchmark tests."""

    workloads: tuple[Workload, ...] = ()
    markers: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # their names, by id
    root: Path | None = None
    listed: frozenset[str] = frozenset()  # the test modules whose benchmarks are all known
    notes: tuple[Note, ...] = ()  # they reach the report even when `-k` or a shard leaves a module out

    def may_hide(self, workload_id: str) -> bool:
        """Whether it is a test in a module that is there, but was not searched or did not import."""
        file, is_test, _ = workload_id.partition("::")
        return bool(is_test and self.root and file not in self.listed and (self.root / file).is_file())


def stands_in(workload: Workload) -> bool:
    """Whether it stands for a whole module that could not be collected."""
    return workload.kind == BENCHMARK_KIND and workload.params.problem is not None


def find_suite(project: Project, threshold: float | None = None) -> Suite:
    """`threshold` is the command line's. Nothing is imported, anywhere, unless a module is a suspect."""
    sources = find_sources(project)
    suspects = find_suspects(sources)
    starts: dict[Path, list[Path]] = {}
    for file in suspects.files:
        starts.setdefault(sources.tests[file], []).append(file)
    workloads: dict[str, Workload] = {}
    markers = {}
    ignored: set[str] = set()
    for start, files in starts.items():
        listing = list_tests(project, start, files, suspects.late_askers)
        torch_use = TorchUse(project, listing.torch_users)
        for test in listing.tests:
            workloads[test.id] = _workload(test, torch_use.by(project.root / test.file), threshold)
            markers[test.id] = test.markers
        names = [project.shown(file) for file in files]
        workloads |= {each.id: each for each in _stand_ins(listing, names)}
        ignored |= {*names} - listing.imported - workloads.keys()
    listed = frozenset(map(project.shown, sources.tests)) - workloads.keys() - ignored
    notes: list[Note] = [
        UncollectedTests(workload.file, problem.text)
        for workload in workloads.values()
        if (problem := workload.params.problem) and not problem.skipped
    ]
    if ignored and not project.search.chosen:
        notes.append(IgnoredTests(min(ignored)))
    return Suite(tuple(workloads.values()), markers, project.root, listed, tuple(notes))


def _stand_ins(listing: CollectedTests, files: list[str]) -> Iterator[Workload]:
    for file in files:
        for path, problem in listing.uncollected.items():
            if PurePosixPath(file).is_relative_to(path):
                params = BenchmarkParams(problem)
                yield Workload(
                    id=file, file=file, lines={"": 1}, kind=BENCHMARK_KIND, params=params, profiler="none"
                )


def _workload(test: BenchmarkTest, uses_torch: bool, threshold: float | None) -> Workload:
    try:
        if test.positional:
            raise NodeError(test.line, 'it takes only keywords. Write it like regressgate(threshold="10%").')
        for key in test.settings:
            if key not in _MARKER_KEYS:
                raise NodeError(test.line, f"unknown key '{key}'. {suggest(key, _MARKER_KEYS)}")
        keys = {"kind": BENCHMARK_KIND, "params": {}, "profiler": "torch" if uses_torch else "none"}
        node = _node(keys | dict(test.settings), test.line)
        values = read_settings(node, BENCHMARK_KIND, KINDS.load(BENCHMARK_KIND))
    except NodeError as error:
        raise RegressgateError(
            f"{test.file}:{test.line}: the regressgate marker of '{test.id}': {error}"
        ) from None
    if threshold is not None:
        values.setdefault("threshold", threshold)
    if uses_torch and values["profiler"] != "torch":  # it must be there when the worker seeds it
        values["preload"] = (*values.get("preload", ()), "torch")
    return Workload(id=test.id, file=test.file, lines={"": test.line}, **values)


def _node(value: object, line: int) -> Node:
    """A JSON value as if it had been written in a workload file."""
    if isinstance(value, dict):
        return Node({key: _node(item, line) for key, item in value.items()}, line)
    if isinstance(value, list):
        return Node(tuple(_node(item, line) for item in value), line)
    return Node("" if value is None else str(value), line, quoted=isinstance(value, str))


def list_tests(
    project: Project, start: Path, files: Sequence[Path], late_askers: frozenset[str]
) -> CollectedTests:
    """`start` is a searched path that holds `files`. A run asks this of each side often, and pays once."""
    return _remembered(project, start, tuple((file, read_source(file)) for file in files), late_askers)


@functools.lru_cache(maxsize=32)
def _remembered(
    project: Project, start: Path, contents: tuple[tuple[Path, bytes], ...], late_askers: frozenset[str]
) -> CollectedTests:
    files = [file for file, _ in contents]
    crashed: dict[str, Problem] = {}
    while files:
        found = _ask(project, start, files, late_askers)
        if isinstance(found, CollectedTests):
            return replace(found, uncollected={**found.uncollected, **crashed})
        problem, importing = found
        blamed = [importing] if importing in files else files
        crashed |= {project.shown(file): problem for file in blamed}
        files = [file for file in files if file not in blamed]
    return CollectedTests((), crashed)


def _ask(
    project: Project, start: Path, files: Sequence[Path], late_askers: frozenset[str]
) -> CollectedTests | tuple[Problem, Path]:
    """The listing, or why there is none and the module that was being imported."""
    with tempfile.TemporaryDirectory(prefix="regressgate-") as folder:
        request, trail, answer, log = (Path(folder, name) for name in ("request", "trail", "answer", "log"))
        site = Site(Workload(id="", kind=BENCHMARK_KIND), project.root, Path(folder))
        job = Job(site, "", "", project.import_paths, project.root, project.origin)
        request.write_bytes(pickle.dumps(ListingJob(job, start, tuple(files), late_askers, trail, answer)))
        trail.touch()
        status = _run(request, log)
        if answer.exists():
            listing: CollectedTests = pickle.loads(answer.read_bytes())
            return listing
        output = log.read_bytes().decode(errors="replace").partition("\nExtension modules:")[0]
        if status is None:
            problem = Problem(f"It cannot be collected: importing it took over {_TIMEOUT_S:g}s.")
        elif status:
            problem = failed(f"{output}\nits process ended with status {status}", "It cannot be collected")
        else:
            problem = failed(output, "It cannot be collected")
        return problem, Path(os.fsdecode(trail.read_bytes()))


def _run(request: Path, log: Path) -> int | None:
    """The exit status, or None if it hung. Nothing that it started is left."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, start_script.__file__, "listing", request],
            env=env_without_coverage(),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    return wait_and_end(process, _TIMEOUT_S)
