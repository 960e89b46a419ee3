"""Which modules a worker's time for imports went to."""

import importlib
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from regressgate.model.sample import Imported
from regressgate.profilers.clocks import wall_clock_ns
from regressgate.worker.imports import belongs_to

_MACHINERY: Any = importlib._bootstrap  # no public hook tells when an import ends
_WORTH_KEEPING_NS = 1e6


class ImportWatch:
    """Times each import until it is stopped."""

    def __init__(self) -> None:
        self._self_ns: dict[tuple[str, ...], float] = defaultdict(float)  # by the imports under way
        self._load = load = _MACHINERY._find_and_load_unlocked
        chain: list[str] = []

        def timed(name: str, *rest: object) -> object:
            outer, start = tuple(chain), wall_clock_ns()
            chain.append(name)
            try:
                return load(name, *rest)
            finally:
                elapsed_ns = wall_clock_ns() - start
                chain.remove(name)
                self._self_ns[(*outer, name)] += elapsed_ns
                self._self_ns[outer] -= elapsed_ns

        # Tracebacks and warnings skip the frames of that file.
        timed.__code__ = timed.__code__.replace(co_filename=load.__code__.co_filename)
        _MACHINERY._find_and_load_unlocked = timed

    @property
    def total_ns(self) -> float:
        return -self._self_ns[()]

    def stop(self, checkout: Path, root: Path) -> tuple[Imported, ...]:
        """The project's modules by their own time, and each library module that was asked for as a whole."""
        _MACHINERY._find_and_load_unlocked = self._load
        files = {name: _file_of(name) for name in {name for chain in self._self_ns for name in chain}}
        own = {name for name, file in files.items() if file and belongs_to(checkout, file)}
        libraries = {n for n, file in files.items() if file and not n.startswith("regressgate")} - own
        times: dict[str, float] = defaultdict(float)
        askers: dict[str, str] = {}
        for chain, self_ns in self._self_ns.items():
            ours = [name for name in chain if name in own]
            inside = chain[chain.index(ours[-1]) + 1 :] if ours else chain
            if name := next((name for name in inside if name in libraries), ours[-1] if ours else None):
                times[name] += self_ns
                askers.setdefault(name, files[ours[-1]] if ours else "")
        return tuple(
            Imported(name, round(ns), name in libraries, _from_root(askers[name], root))
            for name, ns in times.items()
            if ns >= _WORTH_KEEPING_NS
        )


def _file_of(name: str) -> str:
    file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    return file if isinstance(file, str) else ""


def _from_root(file: str, root: Path) -> str | None:
    return Path(file).relative_to(root).as_posix() if file and Path(file).is_relative_to(root) else None
