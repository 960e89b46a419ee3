"""Finds a project's workload files among its other YAML, and gathers their workloads and its benchmarks."""

import os
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from regressgate.config.convert import UNDECODABLE, ConfigError, Node, convert, decode, field_hints, parse
from regressgate.config.discovery.suite import Suite, find_suite, stands_in
from regressgate.config.project import Project
from regressgate.config.workloads import Overrides, read_workloads
from regressgate.model.benchmark import BENCHMARK_KIND
from regressgate.model.errors import RegressgateError, suggest
from regressgate.model.notes import Note, UnmarkedFile
from regressgate.model.workload import Workload

_COLON = rf"[\s{UNDECODABLE}]*:"  # Latin-1's no-break space is undecodable
_MARKER = re.compile(rf"""^\W*regressgate["']?[ \t]*:[ \t]*["']?\d|^regressgate{_COLON}""", re.MULTILINE)
_WORKLOADS = re.compile(rf"^workloads{_COLON}", re.MULTILINE)


@dataclass(frozen=True)
class Catalog:
    workloads: tuple[Workload, ...]  # disabled ones too
    notes: tuple[Note, ...] = ()
    suite: Suite = field(default_factory=Suite)  # those of `workloads` that are benchmark tests

    @property
    def enabled(self) -> tuple[Workload, ...]:
        return tuple(workload for workload in self.workloads if workload.enabled)

    def declared(self, selected: Sequence[Workload]) -> int:
        """How many workloads share a build's false alarms, whichever of them are selected."""
        return len({workload.id for workload in (*self.enabled, *selected)})

    def select(self, names: Sequence[str]) -> tuple[Workload, ...]:
        """The workloads named by id, pattern, matrix, class, module or folder; with no names, all enabled."""
        chosen = {workload.id: workload for name in names for workload in self._named(name)}
        return tuple(chosen.values()) if names else self.enabled

    def one(self, name: str) -> Workload:
        found = self._named(name)
        if len(found) > 1:
            ids = ", ".join(workload.id for workload in found)
            raise RegressgateError(f"'{name}' names several workloads. Choose one of: {ids}.")
        return found[0]

    def _named(self, name: str) -> list[Workload]:
        name = unicodedata.normalize("NFC", name)
        found = (
            [workload for workload in self.workloads if workload.id == name]
            or [workload for workload in self.workloads if workload.id.startswith(f"{name}[")]
            or [workload for workload in self.suite.workloads if holds(name, workload)]
            or [workload for workload in self.enabled if fnmatchcase(workload.id, name)]
        )
        if not found:
            ids = [workload.id for workload in self.workloads]
            raise RegressgateError(f"There is no workload '{name}'. {suggest(name, ids)}")
        return found


def holds(name: str, test: Workload) -> bool:
    """Whether a folder, a module or a node id names a benchmark test, as it would for pytest."""
    if stands_in(test) and name.startswith(f"{test.file}::"):
        return True
    within = (f"{name.rstrip('/')}/", f"{name}::", f"{name}[")
    return name in (".", test.id) or test.id.startswith(within)


def load_workloads(project: Project, overrides: Overrides | None = None) -> Catalog:
    found: dict[str, Workload] = {}
    notes = []
    for path in _yaml_files(project.configs):
        file = project.shown(path)
        try:
            text = decode(path.read_bytes())
            document = _document(text)
            if document is None:
                if _WORKLOADS.search(text):
                    notes.append(UnmarkedFile(file))
                continue
            for workload in read_workloads(document, file, overrides or Overrides()):
                if first := found.get(workload.id):
                    problem = (
                        f"duplicate id '{first.id}', also at {first.file}:{first.lines['']}. Rename one."
                    )
                    raise ConfigError(workload.lines[""], problem)
                found[workload.id] = workload
        except ConfigError as error:
            raise replace(error, file=file) from None
        except OSError as error:
            raise RegressgateError(
                f"{file}: cannot read it: {error.strerror}. Check its permissions."
            ) from None
    suite = find_suite(project, overrides.threshold if overrides else None)
    return Catalog((*found.values(), *suite.workloads), (*notes, *suite.notes), suite)


def with_values(project: Project, workload: Workload, assignments: Sequence[str]) -> Workload:
    """The workload with each `name=value` of `--set` put in, and validated like its file."""
    values = {}
    try:
        for assignment in assignments:
            name, equals, text = assignment.partition("=")
            if not (name and equals):
                raise ConfigError(0, f"'{assignment}' is not NAME=VALUE. Write it like bond=256.")
            values[name.strip().removeprefix("params.")] = parse(text)
        if workload.kind == BENCHMARK_KIND:
            if values.keys() - {"threads"}:
                problem = "a benchmark test takes only `threads`. Choose its parameters by its id."
                raise ConfigError(0, problem)
            hints = field_hints(Workload)
            return replace(workload, **{key: convert(node, hints[key], key) for key, node in values.items()})
        document = parse(decode((project.root / workload.file).read_bytes()))
        overrides = Overrides(values=values, only=workload.id)
        cells = read_workloads(document, workload.file, overrides)
        return next(cell for cell in cells if cell.id == workload.id)
    except ConfigError as error:
        raise replace(error, problem=f"--set: {error}") from None


def _yaml_files(configs: Path) -> Iterator[Path]:
    if configs.is_file():
        yield configs
    seen = set()
    for folder, subfolders, names in os.walk(configs, followlinks=True):
        seen.add(Path(folder).resolve())
        subfolders[:] = sorted(n for n in subfolders if n[0] != "." and Path(folder, n).resolve() not in seen)
        paths = (Path(folder, name) for name in sorted(names) if not name.startswith(("._", ".#")))
        yield from (path for path in paths if path.suffix.lower() in (".yaml", ".yml") and path.is_file())


def _document(text: str) -> Node | None:
    """The file's tree if it is ours. Another tool's file is none of our business, even when it is broken."""
    if "regressgate" not in text:
        return None
    try:
        document = parse(text)
    except ConfigError:
        if any("#" not in match[0] for match in _MARKER.finditer(text)):
            raise
        return None
    return document if isinstance(document.value, Mapping) and "regressgate" in document.value else None
