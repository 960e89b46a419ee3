"""Tests that use pytest-benchmark's fixture, as workloads. The `regressgate` marker holds their settings."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from regressgate.config.convert import field_hints
from regressgate.config.discovery.listing import list_tests
from regressgate.config.discovery.sources import find_sources
from regressgate.config.discovery.suspects import find_suspects
from regressgate.config.discovery.torch_use import TorchUse
from regressgate.config.nodes import Node, NodeError
from regressgate.config.project import Project
from regressgate.config.workloads import read_settings
from regressgate.model.benchmark import BENCHMARK_KIND, BenchmarkParams, BenchmarkTest, Listing
from regressgate.model.errors import RegressgateError, suggest
from regressgate.model.workload import Settings, Workload
from regressgate.workloads import KINDS

_MARKER_KEYS = field_hints(Settings).keys() - {"kind", "params", "factory", "backend", "run", "trace"}


@dataclass(frozen=True)
class Suite:
    """A project's benchmark tests."""

    workloads: tuple[Workload, ...] = ()
    markers: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # their names, by id
    root: Path | None = None
    listed: frozenset[str] = frozenset()  # the test modules whose benchmarks are all known
    notes: tuple[str, ...] = ()  # they reach the report even when `-k` or a shard leaves a module out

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
    notes = [
        f"The benchmarks in {workload.file} are not judged. {problem.text.splitlines()[0]}"
        for workload in workloads.values()
        if (problem := workload.params.problem) and not problem.skipped
    ]
    if ignored and not project.search.chosen:
        notes.append(
            f"pytest's settings ignore {min(ignored)}, so its benchmarks are not judged. "
            "Say which to judge with the setting `regressgate_benchmarks`."
        )
    return Suite(tuple(workloads.values()), markers, project.root, listed, tuple(notes))


def _stand_ins(listing: Listing, files: list[str]) -> Iterator[Workload]:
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
