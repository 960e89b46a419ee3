"""Makes a worker import its own side's code whatever is installed, and times its libraries' imports."""

import importlib
import os
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any

from regressgate.worker.messages import Job

_WORTH_NAMING = 0.05  # of all the time spent on libraries


def belongs_to(checkout: Path, file: str | Path) -> bool:
    """Whether a file is the checkout's own. A virtual environment inside it is not."""
    path = Path(os.path.realpath(file))
    if not path.is_relative_to(checkout) or {"site-packages", "dist-packages"} & {
        *path.relative_to(checkout).parts
    }:
        return False
    prefixes = (Path(prefix).resolve() for prefix in (sys.prefix, sys.base_prefix))
    return not any(checkout in prefix.parents and path.is_relative_to(prefix) for prefix in prefixes)


def is_harness(module_name: str) -> bool:
    """Both sides run the same regressgate, even in its own repository, where only its kinds are measured."""
    return module_name.partition(".")[0] == "regressgate" and not module_name.startswith(
        "regressgate.workloads."
    )


def enter_side(job: Job) -> None:
    os.chdir(job.site.root)
    finder = _SideFinder(job.checkout, job.other_checkout)
    own = [str(path) for path in job.import_paths if path.is_dir()]
    moved = [finder.move(entry) for entry in sys.path if entry and finder.is_foreign(entry)]
    sys.path[:] = dict.fromkeys([*own, *(finder.move(entry) for entry in sys.path if entry)])
    inherited = [finder.move(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([*own, *inherited, *moved]))  # for children
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    os.environ["PWD"] = str(job.site.root)
    sys.meta_path.insert(0, finder)
    importlib.invalidate_caches()


class _FreshLoader(SourceFileLoader):
    """Compiles the source each time: a cached file would litter the tree, and can miss a quick edit."""

    def get_code(self, fullname: str) -> Any:
        return self.source_to_code(self.get_data(self.path), self.path)


class _SideFinder:
    """Lets the other finders answer, then moves an answer that lies in the other checkout into this one.

    That covers every kind of editable install, since each of them ends in a path.
    """

    def __init__(self, checkout: Path, other: Path | None) -> None:
        self._checkout, self._other = checkout, other

    def is_foreign(self, file: str) -> bool:
        return (
            self._other is not None and belongs_to(self._other, file) and not belongs_to(self._checkout, file)
        )

    def move(self, file: str) -> str:
        if self._other is None or not self.is_foreign(file):
            return file
        return str(self._checkout / Path(file).resolve().relative_to(self._other))

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if is_harness(name):
            return None
        finders = [
            finder
            for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]
            if hasattr(finder, "find_spec")
        ]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if spec is None:
            return None
        folders = spec.submodule_search_locations
        if folders is not None and any(map(self.is_foreign, folders)):
            folders = spec.submodule_search_locations = [self.move(folder) for folder in folders]
        if not (spec.has_location and spec.origin):
            return spec
        origin = self.move(spec.origin)
        if origin != spec.origin and not Path(origin).exists():
            problem = (
                f"No module named '{name}' on base. If git does not hold it, give the workload a `build:`."
            )
            raise ModuleNotFoundError(problem, name=name)
        if origin.endswith(".py") and belongs_to(self._checkout, origin):
            loader = _FreshLoader(name, origin)
            return spec_from_file_location(name, origin, loader=loader, submodule_search_locations=folders)
        return (
            spec
            if origin == spec.origin
            else spec_from_file_location(name, origin, submodule_search_locations=folders)
        )


class ImportWatch:
    """A finder that finds nothing. Libraries that load lazily hide their costly modules from their users."""

    def __init__(self) -> None:
        self._seen: list[tuple[float, list[str]]] = []  # when, and the imports under way, outermost first
        sys.meta_path.insert(0, self)

    def find_spec(self, *_: object) -> None:
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        names = [frame.f_locals["name"] for frame in frames if frame.f_code.co_name == "_find_and_load"]
        self._seen.append((time.monotonic(), names[::-1]))

    def stop(self, checkout: Path) -> dict[str, float]:
        """Seconds by the library module that was asked for, in the order of asking."""
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        names = {name for _, chain in self._seen for name in chain}
        libraries = {name for name in names if _is_library(name, checkout)}
        roots = [(at, next((n for n in chain if n in libraries), None)) for at, chain in self._seen]
        seconds: dict[str, float] = defaultdict(float)
        for (start, root), (end, next_root) in pairwise(roots):
            if root and root == next_root:
                seconds[root] += end - start
        return {name: took for name, took in seconds.items() if took > _WORTH_NAMING * sum(seconds.values())}


def _is_library(name: str, checkout: Path) -> bool:
    file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    return isinstance(file, str) and not name.startswith("regressgate") and not belongs_to(checkout, file)
