"""Findings from the calls that only one side makes, and from what the same calls allocate."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from regressgate.causes.edits import Change, Line
from regressgate.causes.finding import (
    Finding,
    Kind,
    allocated_bytes,
    costliest,
    count,
    dtypes,
    elements,
    layouts,
    time_ns,
)
from regressgate.causes.match import Match, line_of
from regressgate.model.located import Calls

_MOST_STAND_INS = 8  # for one call; with more it became a loop, and the calls are the news
_REPLACED_SHARE = 0.02  # less than this of the new calls' time, and what went away was only bookkeeping


class _Key(NamedTuple):
    op: str
    line: Line | None
    called: str  # the op that the line calls, which may be `op` itself


def work_findings(match: Match, change: Change) -> list[Finding]:
    """One for each op and line, in the order of their first call."""
    gained, lost = _grouped(match.gained), _grouped(match.lost)
    before = {key: lost.pop(key, []) for key in gained}
    still_called = {(_hunk(key.line, change), key.called) for key in gained}

    def site(key: _Key) -> Hashable:
        """Within which one op may stand in for another: a call that both sides make, or else a hunk."""
        hunk = _hunk(key.line, change)
        return (hunk, key.called) if key.op != key.called and (hunk, key.called) in shared else hunk

    shared = still_called & {(_hunk(line_of(old.place), change), old.via or old.op) for old in match.lost}
    gone: defaultdict[Hashable, dict[_Key, list[Calls]]] = defaultdict(dict)
    for key, calls in lost.items():
        gone[site(key)][key] = calls
    findings = {}
    added_ns: defaultdict[Hashable, float] = defaultdict(float)
    for key, calls in gained.items():
        near = gone[site(key)]  # its line may have been split
        old = before[key] or [each for was in list(near) if was.op == key.op for each in near.pop(was)]
        findings[key] = _finding(old, calls)
        added_ns[site(key)] += max(findings[key].ns, 0)
    return [
        _in_place_of(finding, list(chain(*gone[site(key)].values())), added_ns[site(key)])
        for key, finding in findings.items()
    ]


def allocation_findings(match: Match) -> Iterator[Finding]:
    more = [
        replace(new, allocated_bytes=new.allocated_bytes - old.allocated_bytes) for old, new in match.same
    ]
    for (op, _, _), calls in _grouped(more).items():
        if (size_bytes := allocated_bytes(calls)) > 0:
            place = max(calls, key=lambda each: each.allocated_bytes).place
            yield Finding(kind="allocation", op=op, place=place, size_bytes=size_bytes, head=tuple(calls))


def _grouped(calls: Iterable[Calls]) -> dict[_Key, list[Calls]]:
    groups: dict[_Key, list[Calls]] = {}
    for each in calls:
        groups.setdefault(_Key(each.op, line_of(each.place), each.via or each.op), []).append(each)
    return groups


def _hunk(line: Line | None, change: Change) -> Hashable:
    """Lines that were rewritten together count as one."""
    edit = change.touched(line) if line else None
    return edit.hunk if edit else line


def _finding(base: Sequence[Calls], head: Sequence[Calls]) -> Finding:
    kind = _kind(base, head)
    ns = time_ns(head) - time_ns(base)
    amount = {"calls": count, "size": elements}.get(kind)
    if amount and amount(head):  # one capture's times are noisy, and its work is not
        ns = max(ns, time_ns(head) * (1 - amount(base) / amount(head)))
    return Finding(
        kind=kind,
        op=head[0].op,
        place=costliest(head).place,
        ns=ns,
        size_bytes=allocated_bytes(head) - allocated_bytes(base),
        base=tuple(base),
        head=tuple(head),
    )


def _kind(base: Sequence[Calls], head: Sequence[Calls]) -> Kind:
    if base and dtypes(head) - dtypes(base):
        return "dtype"
    if "sparse" in layouts(base) ^ layouts(head) and base:
        return "layout"
    if count(head) > count(base):
        return "calls"
    return "layout" if layouts(base) != layouts(head) and elements(head) <= elements(base) else "size"


def _in_place_of(finding: Finding, gone: Sequence[Calls], added_ns: float) -> Finding:
    """The finding, told of the ops that its line no longer calls."""
    if not gone or not added_ns or time_ns(gone) < _REPLACED_SHARE * added_ns:
        return finding
    finding = replace(finding, saved_ns=time_ns(gone) * max(finding.ns, 0) / added_ns)
    replaced = tuple(calls for calls in gone if calls.op != finding.op)
    if finding.base or count(finding.head) > _MOST_STAND_INS * count(replaced):
        return finding
    return replace(finding, kind="kernel", replaced=replaced)
