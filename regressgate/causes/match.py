"""Pairs the calls that both sides make. What is left over is the change in work."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

from regressgate.causes.edits import Change, Line
from regressgate.model.located import Calls, Frame, Located, Place, PythonGap

_MOST_ALIGNED_NODES = 3000


@dataclass(frozen=True)
class Match:
    same: list[tuple[Calls, Calls]]  # base's and head's, equally many
    lost: list[Calls]
    gained: list[Calls]  # in the order of their first call


def line_of(place: Place) -> Line | None:
    return (place.stack[0].file, place.stack[0].line) if place.stack else None


def steadiest(captures: Sequence[Located]) -> Located:
    """The first capture's work, with the shortest time that any of them took for the same."""
    calls: dict[Calls, float] = {}
    between: dict[Place, float] = {}
    for capture in captures:
        for each in capture.calls:
            key = replace(each, self_ns=0)
            calls[key] = min(each.self_ns, calls.get(key, each.self_ns))
        for gap in capture.between:
            between[gap.place] = min(gap.ns, between.get(gap.place, gap.ns))
    first = captures[0]
    return replace(
        first,
        calls=tuple(replace(each, self_ns=calls[replace(each, self_ns=0)]) for each in first.calls),
        between=tuple(PythonGap(gap.place, between[gap.place]) for gap in first.between),
    )


def in_heads_terms(base: Located, head: Located, change: Change) -> Located:
    """Base's capture with head's line numbers and node names."""
    nodes = _renamed_nodes(base.calls, head.calls)

    def moved(place: Place) -> Place:
        stack = tuple(Frame(*change.in_head((f.file, f.line)), f.exact) for f in place.stack)
        return place._replace(stack=stack, node=nodes.get(place.node, place.node))

    return replace(
        base,
        calls=tuple(replace(each, place=moved(each.place)) for each in base.calls),
        between=tuple(replace(gap, place=moved(gap.place)) for gap in base.between),
    )


def _renamed_nodes(base: Sequence[Calls], head: Sequence[Calls]) -> dict[str | None, str | None]:
    """Exporters number the nodes, so one more renames all that follow. Then they are paired by order."""
    old, new = ([each for each in side if each.place.node] for side in (base, head))
    kept = {(each.op, each.place.node) for each in old} <= {(each.op, each.place.node) for each in new}
    if kept or max(len(old), len(new)) > _MOST_ALIGNED_NODES:
        return {}
    was, now = ([(each.op, each.inputs) for each in side] for side in (old, new))
    return {
        old[a + step].place.node: new[b + step].place.node
        for a, b, size in SequenceMatcher(None, was, now, autojunk=False).get_matching_blocks()
        for step in range(size)
    }


def match_calls(base: Sequence[Calls], head: Sequence[Calls]) -> Match:
    """At the same place first, then at the same line, then anywhere: work that only moved is no change."""
    keys: tuple[Callable[[Calls], Hashable], ...] = (
        lambda calls: (calls.place, calls.via),
        lambda calls: (calls.place.stack, calls.place.backward),
        lambda calls: line_of(calls.place),
        lambda calls: None,
    )
    same, lost, gained = [], list(base), list(head)
    for key in keys:
        waiting: defaultdict[Hashable, deque[Calls]] = defaultdict(deque)
        for old in lost:
            waiting[old.op, old.inputs, key(old)].append(old)
        left = []
        for new in gained:
            twins, count = waiting[new.op, new.inputs, key(new)], new.count
            while twins and count:
                old = twins.popleft()
                shared = min(old.count, count)
                same.append((_part(old, shared), _part(new, shared)))
                twins.extendleft([_part(old, old.count - shared)] if old.count > shared else [])
                count -= shared
            left += [_part(new, count)] if count else []
        lost, gained = [old for twins in waiting.values() for old in twins], left
    return Match(same, lost, gained)


def _part(calls: Calls, count: float) -> Calls:
    if count == calls.count:
        return calls
    share = count / calls.count
    return replace(
        calls, count=count, self_ns=calls.self_ns * share, allocated_bytes=calls.allocated_bytes * share
    )
