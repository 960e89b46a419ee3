"""Whether a test module uses torch, from its imports and those of the project's modules that it leads to."""

import ast
from collections.abc import Iterator, Set
from pathlib import Path

from regressgate.config.discovery.suspects import conftests_over, parse_source, read_source
from regressgate.config.project import Project

_IMPORTERS = ("importorskip", "import_module")


class TorchUse:
    """An import inside a function counts. The answer for one module does not depend on the other tests."""

    def __init__(self, project: Project, libraries: Set[str]) -> None:
        """`libraries` are top-level packages that are known to import torch."""
        self._project = project
        self._libraries = {"torch", *libraries}
        self._steps: dict[Path, tuple[bool, list[Path]]] = {}

    def by(self, test: Path) -> bool:
        waiting = [test, *conftests_over(test, self._project)]
        seen = set(waiting)
        for file in waiting:
            if file not in self._steps:
                self._steps[file] = self._step(file)
            found, imported = self._steps[file]
            if found:
                return True
            waiting += [path for path in imported if path not in seen]
            seen.update(imported)
        return False

    def _step(self, file: Path) -> tuple[bool, list[Path]]:
        """Whether it imports such a library itself, and the project's files that it imports."""
        # pytest puts the folder above a test's outermost package on the path.
        outside = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
        files: dict[Path, None] = {}
        for level, name in set(_imports(file)):
            folders = file.parents[level - 1 : level] if level else (outside, *self._project.import_paths)
            own = [path for folder in folders for path in _module_files(folder, name)]
            if not (own or level) and name.partition(".")[0] in self._libraries:
                return True, []
            files |= dict.fromkeys(own)
        return False, list(files)


def _imports(file: Path) -> Iterator[tuple[int, str]]:
    """Each with its number of leading dots."""
    for node in ast.walk(parse_source(read_source(file)) or ast.Pass()):
        match node:
            case ast.Import(names):
                yield from ((0, alias.name) for alias in names)
            case ast.ImportFrom(module, names, level):
                yield from ((level, f"{module or ''}.{alias.name}".lstrip(".")) for alias in names)
            case ast.Call(ast.Attribute(attr=function), [ast.Constant(str(name)), *_]) if (
                function in _IMPORTERS
            ):
                yield 0, name
            case ast.Assign([ast.Name("pytest_plugins")], value):
                yield from (
                    (0, str(each.value)) for each in ast.walk(value) if isinstance(each, ast.Constant)
                )


def _module_files(folder: Path, name: str) -> Iterator[Path]:
    for part in filter(str.isidentifier, name.split(".")):
        folder /= part
        yield from filter(Path.is_file, (folder / "__init__.py", folder.with_name(f"{part}.py")))
