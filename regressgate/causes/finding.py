"""One thing that differs between the sides."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import prod
from typing import Literal

from regressgate.compare.work import Step
from regressgate.model.located import NOWHERE, Calls, Place

Kind = Literal["calls", "size", "dtype", "layout", "kernel", "allocation", "slower", "python", "grad", "all"]


@dataclass(frozen=True, kw_only=True)
class Finding:
    kind: Kind
    op: str | None = None
    place: Place = NOWHERE  # of the costliest of `head`
    ns: float = 0.0  # that it adds to an iteration
    saved_ns: float = 0.0  # its share of the ops that went away with it
    size_bytes: float = 0.0  # that it allocates more
    base: tuple[Calls, ...] = ()  # the calls that `head` replaces
    head: tuple[Calls, ...] = ()
    replaced: tuple[Calls, ...] = ()  # of other ops, which its line no longer calls
    step: Step | None = None  # the figure that grew, where only the op's sums show it
    by_sums: bool = False  # then `place` is only where the op's time goes


def called(finding: Finding) -> str | None:
    """The op that the user's code calls, which may hold the finding's own."""
    return (costliest(finding.head).via if finding.head else None) or finding.op


def count(calls: Iterable[Calls]) -> float:
    return sum(each.count for each in calls)


def time_ns(calls: Iterable[Calls]) -> float:
    return sum(each.self_ns for each in calls)


def allocated_bytes(calls: Iterable[Calls]) -> float:
    return sum(each.allocated_bytes for each in calls)


def elements(calls: Iterable[Calls]) -> float:
    return sum(each.count * prod(one.shape) for each in calls for one in each.inputs)


def costliest(calls: Iterable[Calls]) -> Calls:
    return max(calls, key=lambda each: each.self_ns)


def dtypes(calls: Iterable[Calls]) -> set[str]:
    return {one.dtype for each in calls for one in each.inputs if one.dtype}


def layouts(calls: Iterable[Calls]) -> set[str]:
    return {one.layout for each in calls for one in each.inputs}
