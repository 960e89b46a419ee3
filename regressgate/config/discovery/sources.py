"""The Python files among which benchmark tests and their fixtures may be."""

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from importlib.metadata import entry_points
from pathlib import Path

from regressgate.config.project import Project
from regressgate.model.errors import RegressgateError

_NOWHERE = ("none",)
_PYTEST_PLUGINS = re.compile(rb"^pytest_plugins\b[^=]*=\s*([\[(][^\])]*|.*)", re.MULTILINE)


@dataclass(frozen=True)
class Sources:
    tests: Mapping[Path, Path]  # each test module, with the nearest searched path, which pytest cannot ignore
    others: tuple[Path, ...]  # conftests, helpers, plugins and the project's packages


def find_sources(project: Project) -> Sources:
    tests: dict[Path, Path] = {}
    others: set[Path] = set()
    for start in _starts(project):
        for file in _python_files(start, project):
            if file == start or _matches(file, project.search.python_files):
                tests[file] = max(tests.get(file, start), start, key=lambda path: len(path.parts))
            else:
                others.add(file)
        others.update(conftests_over(start, project))
    for folder in project.import_paths if tests else ():
        if folder.is_relative_to(project.root):
            others.update(_python_files(folder, project, only_packages=True))
    if tests:
        others.update(_plugin_files(project, [file for file in others if file.name == "conftest.py"]))
    return Sources(tests, tuple(sorted(others - tests.keys())))


def conftests_over(path: Path, project: Project) -> list[Path]:
    files = (folder / "conftest.py" for folder in path.parents if folder.is_relative_to(project.root))
    return [file for file in files if file.is_file()]


def _plugin_files(project: Project, conftests: Sequence[Path]) -> Iterator[Path]:
    """Of the plugins that are installed or that a conftest names. Their fixtures may be in a sibling."""
    names = {entry.module for entry in entry_points(group="pytest11")}
    for conftest in conftests:
        for listed in _PYTEST_PLUGINS.findall(conftest.read_bytes() if conftest.is_file() else b""):
            names.update(re.findall(r"[\w.]*\w", listed.decode(errors="replace")))
    for name in names - {"pytest_benchmark.plugin", "regressgate.plugin"}:
        for folder in (*project.import_paths, *map(Path, sys.path)):
            place = folder.joinpath(*name.split("."))
            yield from place.glob("*.py")
            if (module := place.with_suffix(".py")).is_file():
                yield from module.parent.glob("*.py") if "." in name else [module]


def _starts(project: Project) -> list[Path]:
    search, root = project.search, project.root
    if search.chosen == _NOWHERE:
        return []
    for pattern in search.chosen if project.origin is None else ():
        if not _expand([pattern], root):
            raise RegressgateError(
                f"regressgate_benchmarks: there is no {pattern} in {root}. Correct it in pytest's settings."
            )
    if search.chosen:
        usual = _expand(search.chosen, root)
    elif testpaths := _expand(search.testpaths, root):  # benchmarks are often kept out of ordinary runs
        beside = (path for path in sorted(root.glob("bench*")) if path.is_dir())
        usual = [*testpaths, *(path for path in beside if _is_entered(path, project))]
    else:
        usual = [root]
    return list(dict.fromkeys([*usual, *(root / name for name in search.named if (root / name).exists())]))


def _expand(patterns: Sequence[str], root: Path) -> list[Path]:
    """Only what lies in the project: nothing else has a base to be compared with."""
    paths = (Path(os.path.normpath(root / pattern)) for pattern in patterns)
    inside = (path.relative_to(root).as_posix() for path in paths if path.is_relative_to(root))
    return [path for name in inside for path in ([root] if name == "." else sorted(root.glob(name)))]


def _python_files(start: Path, project: Project, *, only_packages: bool = False) -> Iterator[Path]:
    if start.suffix == ".py" and start.is_file():
        yield start
    for folder, subfolders, names in os.walk(start):
        subfolders[:] = sorted(
            name
            for name in subfolders
            if (not only_packages or Path(folder, name, "__init__.py").exists())
            and _is_entered(Path(folder, name), project)
        )
        yield from (Path(folder, name) for name in sorted(names) if name.endswith(".py"))


def _is_entered(folder: Path, project: Project) -> bool:
    if folder.name == "__pycache__" or _matches(folder, project.search.norecursedirs):
        return False
    return not any(os.access(folder / sign, os.F_OK) for sign in ("pyvenv.cfg", "conda-meta"))


def _matches(path: Path, patterns: Sequence[str]) -> bool:
    """As pytest matches: a pattern with a slash is for the end of the path, and any other for the name."""
    return any(
        fnmatch(path.as_posix(), f"*/{pattern.lstrip('/')}")
        if "/" in pattern
        else fnmatch(path.name, pattern)
        for pattern in patterns
    )
