"""A worker's imports: where their time went, and which libraries a fork server could load for it."""

import importlib
import os
import sys
from collections import Counter, defaultdict
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from regressgate.model.sample import Imported
from regressgate.profilers.clocks import wall_clock_ns
from regressgate.worker.imports import belongs_to, may_be_in
from regressgate.worker.messages import Library

_MACHINERY: Any = importlib._bootstrap  # no public hook tells when an import ends
_WORTH_KEEPING_NS = 1e6

PRELOADED_NS: Counter[str] = Counter()
"""By package. The fork server fills it, and its workers inherit it."""


class ImportWatch:
    """Times each import until it is stopped."""

    def __init__(self) -> None:
        self._self_ns: dict[tuple[str, ...], float] = defaultdict(float)  # by the imports under way
        self._load = load = _MACHINERY._find_and_load_unlocked
        self._chain = chain = list[str]()
        self._events: list[tuple[tuple[str, ...], str | dict[str, str | None] | None]] = []
        self._env = _raw_env()

        def timed(name: str, *rest: object, **options: object) -> object:
            self._note_env()
            outer, start = tuple(chain), wall_clock_ns()
            chain.append(name)
            self._events.append(((*outer, name), None))
            try:
                return load(name, *rest, **options)
            finally:
                elapsed_ns = wall_clock_ns() - start
                self._note_env()
                chain.remove(name)
                self._self_ns[(*outer, name)] += elapsed_ns
                self._self_ns[outer] -= elapsed_ns

        # Tracebacks and warnings skip the frames of that file.
        timed.__code__ = timed.__code__.replace(co_filename=load.__code__.co_filename)
        _MACHINERY._find_and_load_unlocked = timed

    @property
    def total_ns(self) -> float:
        return -self._self_ns[()]

    def preloaded(self) -> dict[str, int]:
        """What it would have taken to import the fork server's libraries that the new modules hold."""
        loaded = {name for chain in self._self_ns for name in chain if not name.startswith("regressgate")}
        values = [
            value for name in loaded for value in getattr(sys.modules.get(name), "__dict__", {}).values()
        ]
        # By exact type: asking a lazy object would make it load.
        held = {vars(value).get("__name__") for value in values if type(value) is ModuleType}
        held |= {
            getattr(value, "__module__", "")
            for value in values
            if type(value) in (type, FunctionType, BuiltinFunctionType)
        }
        tops = {str(name).partition(".")[0] for name in held}
        return {top: ns for top, ns in PRELOADED_NS.items() if top in tops}

    def note_read(self, file: str) -> None:
        if self._chain:
            self._events.append((tuple(self._chain), file))

    def _note_env(self) -> None:
        before, self._env = self._env, _raw_env()
        if before != self._env:
            names = (
                os.fsdecode(key) for key in {*before, *self._env} if before.get(key) != self._env.get(key)
            )
            self._events.append((tuple(self._chain), {name: os.environ.get(name) for name in names}))

    def libraries(self, checkout: Path) -> tuple[Library, ...]:
        """The library modules that were asked for, in their order."""
        own, libraries = self._sorted(checkout)
        found: dict[str, Library] = {}
        env: dict[str, str | None] = {}
        for chain, what in self._events:
            root = next((name for name in chain if name in libraries), None)
            if root is None:
                env |= what if isinstance(what, dict) else {}
            elif chain[-1] in own or (isinstance(what, str) and _is_projects(what, checkout)):
                found[root] = Library(root, is_fit=False)
            else:
                found.setdefault(root, Library(root, tuple(sorted(env.items()))))
        return tuple(found.values())

    def _sorted(self, checkout: Path) -> tuple[set[str], set[str]]:
        """The project's modules, and the libraries'."""
        files = {name: _file_of(name) for name in {name for chain in self._self_ns for name in chain}}
        # Resolving thousands of a library's paths would be slow.
        own = {
            n
            for n, file in files.items()
            if file and may_be_in(checkout, file) and belongs_to(checkout, file)
        }
        return own, {n for n, file in files.items() if file and not n.startswith("regressgate")} - own

    def stop(self, checkout: Path, root: Path) -> tuple[Imported, ...]:
        """The project's modules by their own time, and each library module that was asked for as a whole."""
        _MACHINERY._find_and_load_unlocked = self._load
        own, libraries = self._sorted(checkout)
        times: dict[str, float] = defaultdict(float)
        askers: dict[str, str] = {}
        for chain, self_ns in self._self_ns.items():
            ours = [name for name in chain if name in own]
            inside = chain[chain.index(ours[-1]) + 1 :] if ours else chain
            if name := next((name for name in inside if name in libraries), ours[-1] if ours else None):
                times[name] += self_ns
                askers.setdefault(name, _file_of(ours[-1]) if ours else "")
        return tuple(
            Imported(name, round(ns), name in libraries, _from_root(askers[name], root))
            for name, ns in times.items()
            if ns >= _WORTH_KEEPING_NS
        )


def _raw_env() -> dict[Any, Any]:
    return dict(
        vars(os.environ).get("_data", os.environ)
    )  # decoding it at each import would show in the time


def _is_projects(file: str, checkout: Path) -> bool:
    return may_be_in(checkout, file) and ".egg-info" not in file and belongs_to(checkout, file)


def _file_of(name: str) -> str:
    file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    return file if isinstance(file, str) else ""


def _from_root(file: str, root: Path) -> str | None:
    return Path(file).relative_to(root).as_posix() if file and Path(file).is_relative_to(root) else None
