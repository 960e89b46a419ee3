"""cProfile's saved statistics: Python functions as ops."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from regressgate.model.profile import Profile
from regressgate.traces.format import Format, View
from regressgate.traces.formats.unmarshal import unmarshal
from regressgate.traces.source import Source
from regressgate.traces.spans import sum_ops

Function = tuple[str, int, str]  # file, line and name; a built-in has the file "~"

# A dict whose first key is a tuple of three, or an empty one. The file has no magic number.
_START = re.compile(rb"[{\xfb]([)\xa9]\x03|[(\xa8]\x03\0\0\0|0\Z)")
_LIBRARY = re.compile(r".*/(?:site-packages|dist-packages|lib/python\d[\d.t]*|Python\d+/[Ll]ib)/")
_MAX_SECONDS = 1e10
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def stats_profile(
    stats: Mapping[Function, Sequence[Any]], root: Path | None = None, locations: bool = False
) -> Profile:
    """The profile of `pstats.Stats.stats`, with names from `stable_names` unless `locations` is set."""
    names = {key: "{}:{}({})".format(*key) for key in stats} if locations else stable_names(stats, root)
    # The `profile` module subtracts its own overhead, which can leave a time just below zero.
    ops = sum_ops(
        ("cpu", names[key], int(calls), max(round(own * 1e9), 0), max(round(cumulative * 1e9), 0))
        for key, (_, calls, own, cumulative, _) in stats.items()
    )
    timed = any(op.self_time for op in ops)
    gaps = () if timed else ("The profile holds no timed call. Enable the profiler before the code runs.",)
    return Profile("cprofile", ops, total=sum(op.self_time for op in ops), gaps=gaps)


def stable_names(functions: Iterable[Function], root: Path | None = None) -> dict[Function, str]:
    """Names such as `models.py(fit)` that survive a moved line or checkout.

    A file is named from its library's folder or from `root`, and otherwise by as little of its path as tells
    it from the others. Functions that share a name in one file are numbered in order of line.
    """
    ordered = sorted(functions)
    files = _short_paths({file for file, _, _ in ordered}, root)
    seen: defaultdict[str, int] = defaultdict(int)
    names = {}
    for key in ordered:
        file, _, function = key
        if file == "~":
            names[key] = _ADDRESS.sub("", function)
            continue
        name = f"{files[file]}({function})"
        seen[name] += 1
        names[key] = name if seen[name] == 1 else f"{name}#{seen[name]}"
    return names


def _short_paths(files: set[str], root: Path | None) -> dict[str, str]:
    short = {}
    namesakes: defaultdict[str, dict[str, list[str]]] = defaultdict(dict)
    for file in files:
        path = file.replace("\\", "/")
        if library := _LIBRARY.match(path):
            short[file] = path[library.end() :]
        elif root and path.startswith(prefix := f"{root.as_posix()}/"):
            short[file] = path.removeprefix(prefix)
        else:
            namesakes[path.rpartition("/")[2]][file] = path.split("/")
    for name, group in namesakes.items():
        depth = 2 if name == "__init__.py" else 1
        different = len({tuple(parts) for parts in group.values()})
        while len({tuple(parts[-depth:]) for parts in group.values()}) < different:
            depth += 1
        short |= {file: "/".join(parts[-depth:]) for file, parts in group.items()}
    return short


def _read(source: Source, view: View) -> Profile:
    stats = unmarshal(source.read())
    for (_, _, function), (_, calls, own, cumulative, _) in stats.items():
        if not (calls >= 0 and abs(own) < _MAX_SECONDS and abs(cumulative) < _MAX_SECONDS):
            raise ValueError(f"the figures of '{function[:80]}' are impossible")
    return view.divided_sums(stats_profile(stats, locations=view.verbatim))


FORMAT = Format(lambda source: bool(_START.match(source.head)), _read)
