"""The rows of a diff of saved captures.

Domains overlap in time, so each is judged by itself: a gain on the host must not hide a slower kernel.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast

from regressgate.compare.diff import worst_first
from regressgate.compare.judge import judge
from regressgate.compare.patterns import matches
from regressgate.compare.work import agreed_work
from regressgate.model.profile import DOMAINS, Domain, OpId, Profile
from regressgate.model.report import Comparison, Row
from regressgate.model.sample import Evidence, Sample
from regressgate.model.work import OpWork, Work
from regressgate.model.workload import OpRule, Rules
from regressgate.tracediff.amounts import Footing, main_domain, typical_profile
from regressgate.tracediff.independent import IndependentTest, ThresholdTest

_SUMS: dict[Domain, str] = {"cpu": "CPU op time", "memory": "copy time"}
_NOUNS: dict[Domain, str] = {"kernel": "kernels", "cpu": "CPU ops", "range": "ranges", "memory": "copies"}


def judged_rows(
    name: str, footing: Footing, only: Sequence[str], rules: Rules, others_threshold: float
) -> Comparison:
    """`others_threshold` is for the domains that do not make up the total.

    An infinite threshold stands for a row that is shown and not judged.
    """
    old, new = ({op.id for p in side for op in p.ops} for side in (footing.base, footing.head))
    chosen = {op for op in old | new if not only or matches(op[1], only)}
    first, *others = (domain for domain in DOMAINS if any(op[0] == domain for op in chosen))
    counted = {op for op in chosen if op[0] == first and (op in old & new or not footing.are_benchmarks)}
    sides = _Sides(name, footing, counted, whole=not only)
    # The total's domain gets half of the false alarms, and the other parts share the rest.
    parts = len(others) + bool(rules.groups)
    main = sides.judged({op for op in chosen if op[0] == first}, replace(rules, groups={}), 1 + bool(parts))
    ops, sums = list(main.ops), list(main.groups)
    for domain in others:
        terms = replace(rules, groups={}, threshold=others_threshold)
        part = sides.judged({op for op in chosen if op[0] == domain}, terms, 2 * parts)
        names = {row.name: row.name.replace("ops", _NOUNS[domain]) for row in part.groups}
        ops += (replace(row, judged_in=names.get(row.judged_in or "")) for row in part.ops)
        sums += (replace(row, name=names[row.name]) for row in part.groups)
    groups = sides.groups(rules, 2 * parts) if rules.groups else ()
    return replace(main, ops=worst_first(ops), groups=(*groups, *sums))


def figures(profiles: Sequence[Profile]) -> Iterator[tuple[str, str, float]]:
    """The capture's own figures and, where the total is the kernels', the sums that it leaves out."""
    profile = typical_profile(profiles)
    yield from profile.figures
    if main_domain(profiles) != "kernel":
        return
    if profile.total:
        yield "step time", profile.unit, profile.total
    for domain, name in _SUMS.items():
        if time := sum(op.self_time for op in profile.ops if op.domain == domain):
            yield name, profile.unit, time


class _Sides:
    """Judges some of the ops at a time, always beside the same total."""

    def __init__(self, name: str, footing: Footing, counted: set[OpId], *, whole: bool) -> None:
        self._name, self._footing, self._counted = name, footing, counted
        self._sides = (footing.base, footing.head)
        self._counts = [{op.id: op.count for op in typical_profile(side).ops} for side in self._sides]
        self._figures = [tuple(figures(side)) for side in self._sides]
        # On a GPU the total is the kernels' time. Elsewhere it also holds the time between ops, if known.
        profiles = (*footing.base, *footing.head)
        self._is_timed = whole and main_domain(profiles) != "kernel" and all(p.total for p in profiles)

    def judged(self, members: set[OpId], rules: Rules, declared: int) -> Comparison:
        comparison = self._comparison(members, rules, declared)
        sums = {row.name: row for row in comparison.groups if row.threshold != math.inf}
        ops = [(row, (cast(Domain, row.domain), row.name)) for row in comparison.ops]
        total = comparison.total and replace(comparison.total, unit=self._footing.head[0].unit)
        return replace(
            comparison,
            total=total and self._finished(total, self._counted),
            ops=tuple(self._finished(row, [op], sums) for row, op in ops),
            groups=tuple(
                self._finished(row, [op for each, op in ops if each.judged_in == name])
                for name, row in sums.items()
            ),
            detectable=comparison.detectable if comparison.detectable != math.inf else None,
        )

    def groups(self, rules: Rules, declared: int) -> tuple[Row, ...]:
        """The user's own sums, which may hold ops that are not shown."""
        every = self._counts[0] | self._counts[1]
        members = {name: {op for op in every if matches(op[1], g.time)} for name, g in rules.groups.items()}
        only_groups = replace(rules, ops={"*": OpRule(ignore=True)})
        comparison = self._comparison(set().union(*members.values()), only_groups, declared)
        return tuple(self._finished(row, members[row.name]) for row in comparison.groups)

    def _comparison(self, members: set[OpId], rules: Rules, declared: int) -> Comparison:
        base, head = (self._evidence(side, members) for side in (0, 1))
        test = (IndependentTest if self._footing.has_noise else ThresholdTest)(base.samples, head.samples)
        return judge(self._name, rules, base, head, test, declared=declared).comparison

    def _evidence(self, side: int, members: set[OpId]) -> Evidence:
        samples, works = [], []
        for profile in self._sides[side]:
            in_ops = sum(op.self_time for op in profile.ops if op.id in self._counted)
            ops = [op for op in profile.ops if op.id in members]
            total = (self._is_timed and profile.total) or in_ops
            samples.append(Sample(totals=(total,), ops={op.id: (op.self_time,) for op in ops}))
            works.append(Work(tuple(OpWork(o.name, o.domain, calls=cast(int, o.count) or None) for o in ops)))
        work = None if self._footing.per_call else agreed_work(works)
        return Evidence(tuple(samples), work, unit=self._sides[side][0].unit, figures=self._figures[side])

    def _finished(self, row: Row, members: Collection[OpId], sums: Mapping[str, Row] | None = None) -> Row:
        old, new = (sum(side.get(op, 0) for op in members) or None for side in self._counts)
        row = replace(row, base_count=old, head_count=new)
        if row.threshold == math.inf or (row.judged_in and row.judged_in not in (sums or ())):
            return replace(row, verdict=None, threshold=None, judged_in=None)
        return row
