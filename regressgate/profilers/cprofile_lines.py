"""The user's function behind each function that cProfile saw."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from regressgate.model.located import Calls, Frame, Place
from regressgate.traces.formats.cprofile import Function

_MOST_CALLERS = 40


def locate_functions(
    stats: Mapping[Function, Any], names: Mapping[Function, str], sources: Mapping[str, str]
) -> Iterator[Calls]:
    """cProfile keeps callers and no stacks, so beyond the first caller the costliest one is followed."""
    files = {file: sources.get(os.path.realpath(file)) for file in {function[0] for function in stats}}

    def callers(function: Function) -> dict[Function, Any]:
        return {caller: edge for caller, edge in stats[function][4].items() if caller in stats}

    def chain(function: Function, caller: Function | None) -> list[Function]:
        found = [function]
        while caller and len(found) < _MOST_CALLERS:
            found.append(caller)
            edges = {outer: edge[3] for outer, edge in callers(caller).items() if outer not in found}
            caller = max(edges, key=lambda outer: edges[outer], default=None)
        return found

    for function, (_, count, own_s, _, _) in stats.items():
        edges = {caller: (edge[0], edge[2]) for caller, edge in callers(function).items()}
        for caller, (calls, seconds) in edges.items() or [(None, (count, own_s))]:
            outward = chain(function, caller)
            stack = tuple(Frame(file, each[1], False) for each in outward if (file := files[each[0]]))
            first_own = next((at for at, each in enumerate(outward) if files[each[0]]), 0)
            via = names[outward[first_own - 1]] if first_own > 1 else None
            is_own = bool(files[function[0]])
            yield Calls(names[function], Place(stack), calls, seconds * 1e9, via=via, is_own=is_own)
