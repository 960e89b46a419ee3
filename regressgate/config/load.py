"""Finds a project's workload files among its other YAML, and gathers their workloads and its benchmarks."""

import os
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from regressgate.config.convert import convert, field_hints
from regressgate.config.discovery.suite import Suite, find_suite, stands_in
from regressgate.config.nodes import Node, NodeError, decode, parse
from regressgate.config.project import Project
from regressgate.config.workloads import Overrides, read_workloads
from regressgate.model.benchmark import BENCHMARK_KIND
from regressgate.model.errors import RegressgateError, suggest
from regressgate.model.notes import Note, UnmarkedFile
from regressgate.model.workload import Workload

_MARKER = re.compile(r"""^\W*regressgate["']?[ \t]*:[ \t]*["']?\d|^regressgate\s*:""", re.MULTILINE)
_WORKLOADS = re.compile(r"^workloads\s*:", re.MULTILINE)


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
        """By id, by pattern, or by a whole matrix, class, module or folder. No names means all enabled."""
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
            raw = path.read_bytes()
            document = _document(raw)
            if document is None:
                if _WORKLOADS.search(_lenient(raw)):
                    notes.append(UnmarkedFile(file))
                continue
            for workload in read_workloads(document, file, overrides or Overrides()):
                if first := found.get(workload.id):
                    place = f"{first.file}:{first.lines['']}"
                    raise NodeError(
                        workload.lines[""], f"duplicate id '{first.id}', also at {place}. Rename one."
                    )
                found[workload.id] = workload
        except NodeError as error:
            raise RegressgateError(f"{file}:{error.line}: {error}") from None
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
                raise NodeError(0, f"'{assignment}' is not NAME=VALUE. Write it like bond=256.")
            values[name.strip().removeprefix("params.")] = parse(text)
        if workload.kind == BENCHMARK_KIND:
            if values.keys() - {"threads"}:
                raise NodeError(0, "a benchmark test takes only `threads`. Choose its parameters by its id.")
            hints = field_hints(Workload)
            return replace(workload, **{key: convert(node, hints[key], key) for key, node in values.items()})
        document = parse(decode((project.root / workload.file).read_bytes()))
        overrides = Overrides(values=values, only=workload.id)
        return next(
            found for found in read_workloads(document, workload.file, overrides) if found.id == workload.id
        )
    except NodeError as error:
        raise RegressgateError(f"--set: {error}") from None


def _yaml_files(configs: Path) -> Iterator[Path]:
    if configs.is_file():
        yield configs
    seen = set()
    for folder, subfolders, names in os.walk(configs, followlinks=True):
        seen.add(Path(folder).resolve())
        subfolders[:] = sorted(n for n in subfolders if n[0] != "." and Path(folder, n).resolve() not in seen)
        paths = (Path(folder, name) for name in sorted(names) if not name.startswith(("._", ".#")))
        yield from (path for path in paths if path.suffix.lower() in (".yaml", ".yml") and path.is_file())


def _lenient(raw: bytes) -> str:
    try:
        return decode(raw)
    except NodeError:
        return raw.decode("latin-1")


def _document(raw: bytes) -> Node | None:
    """The file's tree if it is ours. Another tool's file is none of our business, even when it is broken."""
    text = _lenient(raw)
    if "regressgate" not in text:
        return None
    try:
        document = parse(decode(raw))
    except NodeError:
        if any("#" not in match[0] for match in _MARKER.finditer(text)):
            raise
        return None
    return document if isinstance(document.value, Mapping) and "regressgate" in document.value else None
