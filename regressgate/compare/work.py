"""How each op's work and the result changed. These are exact, so they need no test."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

from regressgate.model.metric import ALLOCATED, CALLS, ELEMENTS, FLOPS, Metric
from regressgate.model.notes import OutputDiffers
from regressgate.model.profile import OpId
from regressgate.model.work import Array, OpWork, Output, Work
from regressgate.model.workload import Rules, Tolerance

_FIELDS = {CALLS: "calls", FLOPS: "flops", ELEMENTS: "elements", ALLOCATED: "allocated_bytes"}  # of OpWork
_WORK = (CALLS, FLOPS, ELEMENTS)

# Eight steps of each type's rounding, and for float8 two.
_COARSE = {"float16": Tolerance(2**-7), "bfloat16": Tolerance(2**-4), "float8": Tolerance(2**-1)}
_NUMBER = re.compile(r"\d+(?=[^'\[\]]*'\])")  # inside a key that is text
_FEW_VALUES = 64


@dataclass(frozen=True)
class Step:
    """One figure of one op on both sides."""

    metric: Metric
    base: float
    head: float

    @property
    def change(self) -> float:
        return self.head / self.base - 1 if self.base else math.inf


@dataclass(frozen=True)
class WorkChange:
    """An op whose work differs."""

    steps: tuple[Step, ...]
    free: bool

    @property
    def grew(self) -> bool:
        return not self.free and any(step.head > step.base for step in self.steps)

    @property
    def shrank(self) -> bool:
        return not self.free and any(step.head < step.base for step in self.steps)

    @property
    def largest(self) -> Step:
        """Of steps within a hair of each other, the plainest: calls, then flops."""
        return max(self.steps, key=lambda step: round(min(step.change, 1e9), 2))


def work_changes(base: Sequence[OpWork], head: Sequence[OpWork]) -> dict[OpId, WorkChange]:
    old, new = by_id(base), by_id(head)
    changes = {}
    for op in {**old, **new}:
        steps = tuple(step for metric in _WORK if (step := exact_step(old.get(op), new.get(op), metric)))
        callers = {side[op].callers for side in (old, new) if op in side}
        if steps or (
            len(callers) > 1 and None not in callers
        ):  # `fill_` is other work in `full` than in `zeros`
            changes[op] = WorkChange(steps, free=all(side[op].free for side in (old, new) if op in side))
    return changes


def exact_step(base: OpWork | None, head: OpWork | None, metric: Metric) -> Step | None:
    """The change in one figure, if it has one and is exact on both sides. An absent op does no work."""
    old, new = (amount(side, metric) if side else 0 for side in (base, head))
    if old is None or new is None or old == new:
        return None
    return Step(metric, old, new)


def amount(work: OpWork, metric: Metric) -> float | None:
    """None where it is unknown, or differs between processes."""
    value: float | None = getattr(work, _FIELDS[metric])
    return value


def allocation_growth(
    base: Sequence[OpWork], head: Sequence[OpWork], threshold: float, min_share: float
) -> tuple[Step | None, dict[OpId, Step]]:
    """All bytes allocated, if any were counted, and the ops that allocate too much more than they did."""
    old, new = by_id(base), by_id(head)
    steps = {op: step for op in {**old, **new} if (step := exact_step(old.get(op), new.get(op), ALLOCATED))}
    before = sum(op.allocated_bytes or 0 for op in base)
    if not before and not steps:
        return None, {}
    growth = sum(step.head - step.base for step in steps.values())
    floor = max(min_share * before, ALLOCATED.smallest)
    # Bytes that only moved from one op to another are no growth.
    is_net = growth > max(floor, threshold * sum(step.base for step in steps.values()))
    grown = {op: s for op, s in steps.items() if is_net and s.head - s.base > floor and s.change > threshold}
    return Step(ALLOCATED, before, before + growth), grown


def by_id(ops: Sequence[OpWork]) -> dict[OpId, OpWork]:
    return {op.id: op for op in ops}


def agreed_work(captures: Sequence[Work]) -> Work | None:
    """One side's work, without the figures on which its own processes disagree."""
    if not captures:
        return None
    return Work(agreed_ops([work.ops for work in captures]), agreed_ops([work.portable for work in captures]))


def agreed_ops(captures: Sequence[Sequence[OpWork]]) -> tuple[OpWork, ...]:
    tables = [by_id(ops) for ops in captures]
    agreed = []
    for op in sorted({op for table in tables for op in table}):
        seen = [table[op] for table in tables if op in table]
        first = replace(seen[0], share=round(median(work.share for work in seen), 3))
        for metric, field in _FIELDS.items():
            if len(seen) < len(tables) or len({amount(work, metric) for work in seen}) > 1:
                first = replace(first, **{field: None})  # type: ignore[arg-type]
        agreed.append(first if len({work.callers for work in seen}) == 1 else replace(first, callers=None))
    return tuple(agreed)


def tolerance_of(rules: Rules) -> Tolerance:
    return rules.output if isinstance(rules.output, Tolerance) else Tolerance()


def can_compare(base: Output | None, head: Output | None) -> bool:
    """A workload that returns nothing, or only opaque objects, has no output to vouch for."""
    return base is not None and head is not None and any(array.values for array in (*base, *head))


def output_difference(base: Output, head: Output, tolerance: Tolerance) -> OutputDiffers | None:
    """The first difference, or None if there is none."""
    old, new = ({array.path: array for array in side} for side in (base, _renumbered(head, base)))
    for path in old | new:
        if path not in old or path not in new:
            return OutputDiffers(path, "new" if path in new else "gone")
        if found := _array_difference(old[path], new[path], tolerance):
            return found
    return None


def _renumbered(head: Output, base: Output) -> Output:
    """Head's parts under base's names, where only numbers in their keys differ, as an exporter's do."""

    def by_number(side: Output) -> list[Array]:
        return sorted(side, key=lambda part: (_NUMBER.sub("", part.path), _padded(part.path)))

    old, new = by_number(base), by_number(head)
    if [_NUMBER.sub("", part.path) for part in old] != [_NUMBER.sub("", part.path) for part in new]:
        return head
    return tuple(replace(part, path=twin.path) for part, twin in zip(new, old, strict=True))


def _padded(path: str) -> str:
    return _NUMBER.sub(lambda number: number[0].zfill(20), path)


def is_small(output: Output) -> bool:
    """True if it has so few values that unseeded ones may agree by luck."""
    return 0 < sum(math.prod(array.shape) for array in output if array.values) <= _FEW_VALUES


def _array_difference(base: Array, head: Array, tolerance: Tolerance) -> OutputDiffers | None:
    if base.shape != head.shape:
        return OutputDiffers(base.path, "shape", list(base.shape), list(head.shape))
    if base.dtype != head.dtype:
        return OutputDiffers(base.path, "dtype", base.dtype, head.dtype)
    if base.non_finite != head.non_finite:
        return OutputDiffers(base.path, "non-finite", base.non_finite, head.non_finite)
    if "int" in base.dtype and tolerance == Tolerance():  # rounding cannot explain a different index
        tolerance = Tolerance(0, 0)
    elif tolerance == Tolerance():
        tolerance = next((own for name, own in _COARSE.items() if base.dtype.startswith(name)), tolerance)
    # A value near zero comes from cancelling large ones, so its error scales with the whole array.
    scale = base.mean_abs or 0.0
    for old, new in zip(base.values, head.values, strict=False):
        if not _close(old, new, scale, tolerance):
            return OutputDiffers(base.path, "value", old, new)
    if not _close(scale, head.mean_abs or 0.0, scale, tolerance):
        return OutputDiffers(base.path, "mean", scale, head.mean_abs or 0.0)
    return None


def _close(old: float | str, new: float | str, scale: float, tolerance: Tolerance) -> bool:
    if isinstance(old, str) or isinstance(new, str):
        return old == new
    return abs(new - old) <= tolerance.atol + tolerance.rtol * max(abs(old), scale)
