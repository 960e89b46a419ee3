"""The findings of a diff of saved captures.

Domains overlap in time, so each is judged by itself: a gain on the host must not hide a slower kernel.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from regressgate.compare.designs import Design, log_of
from regressgate.compare.figures import judged_figure, needs_test, untested_figures
from regressgate.compare.findings import Finding
from regressgate.compare.ops import OpTable, row_alpha, time_findings, with_work
from regressgate.compare.patterns import matches
from regressgate.compare.work import agreed_ops
from regressgate.model.metric import TIME, Metric
from regressgate.model.profile import DOMAINS, Domain, OpId, Profile
from regressgate.model.sample import Key, Quantity, Sample, Series, typical
from regressgate.model.work import OpWork
from regressgate.model.workload import OpRule, Rules
from regressgate.stats.decisions import Criterion, Decision, decide
from regressgate.stats.estimates import BUILD_ALPHA, Estimate, welch
from regressgate.tracediff.amounts import Footing, main_domain, typical_profile

_SUMS: dict[Domain, str] = {"cpu": "CPU op time", "memory": "copy time"}
_NOUNS: dict[Domain, str] = {"kernel": "kernels", "cpu": "CPU ops", "range": "ranges", "memory": "copies"}


class SeveralCaptures(Design):
    """Two or more a side: independent samples, looked at once."""

    def test(self, quantity: Quantity, criterion: Criterion, peers: Sequence[Quantity] = ()) -> Decision:
        return decide(self._estimate(quantity), criterion, criterion.alpha)

    def surely_fell(self, quantity: Quantity) -> bool:
        return self._estimate(quantity).surely_fell

    def _estimate(self, quantity: Quantity) -> Estimate:
        base, head = ([log_of(s.median(quantity), quantity) for s in side] for side in (self.base, self.head))
        return welch(base, head)


class SingleCapture(Design):
    """With noise unknown, a change is only held against its threshold."""

    def test(self, quantity: Quantity, criterion: Criterion, peers: Sequence[Quantity] = ()) -> Decision:
        base, head = (typical(side, quantity) or 0.0 for side in (self.base, self.head))
        worse = criterion.sign * (head - base) / base if base else 0.0
        if abs(worse) <= criterion.threshold:
            return Decision("pass", criterion)
        return Decision("regressed" if worse > 0 else "improved", criterion)

    def surely_fell(self, quantity: Quantity) -> bool:
        """Never: one capture may be lower by chance, so it offsets no work that grew."""
        return False


def figures(profiles: Sequence[Profile]) -> dict[Metric, float]:
    """A side's own figures and, where the total is the kernels', the sums that it leaves out."""
    profile = typical_profile(profiles)
    sums = {}
    if main_domain(profiles) == "kernel":
        sums["step time"] = profile.total or 0
        for domain, name in _SUMS.items():
            sums[name] = sum(op.self_time for op in profile.ops if op.domain == domain)
    added = tuple((name, profile.unit, time) for name, time in sums.items() if time)
    return replace(profile, figures=profile.figures + added).figures_by_metric()


class Captures:
    """Both sides. Some of their ops are judged at a time, always beside the same total."""

    def __init__(self, footing: Footing, only: Sequence[str]) -> None:
        self._footing = footing
        self._sides = (footing.base, footing.head)
        self._counts = [{op.id: op.count for op in typical_profile(side).ops} for side in self._sides]
        old, new = map(set, self._counts)
        self._chosen = {op for op in old | new if not only or matches(op[1], only)}
        self._main, *self._others = (each for each in DOMAINS if self._in_domain(each))
        self._summed = self._in_domain(self._main) & (old & new if footing.are_benchmarks else old | new)
        # On a GPU the total is the kernels' time. Elsewhere it also holds the time between ops, if known.
        profiles = (*footing.base, *footing.head)
        self._has_totals = not only and main_domain(profiles) != "kernel" and all(p.total for p in profiles)
        self.time = TIME.in_unit(footing.head[0].unit)

    def findings(self, rules: Rules, others_threshold: float) -> tuple[list[Finding], list[Finding]]:
        """Those of the total's domain, and the rest. An infinite threshold shows a row without judging it."""
        # The total's domain gets half of the false alarms, and the other parts share the rest.
        parts = len(self._others) + bool(rules.groups)
        plain = replace(rules, groups={})
        main = self._judged(self._in_domain(self._main), plain, BUILD_ALPHA / (1 + bool(parts)), "ops")
        rest = []
        for domain in self._others:
            terms = replace(plain, threshold=others_threshold)
            found = self._judged(self._in_domain(domain), terms, BUILD_ALPHA / 2 / parts, _NOUNS[domain])
            rest += [finding for finding in found if finding.kind in ("op", "sum")]
        if rules.groups:  # they may hold ops that are not shown
            terms = replace(rules, ops={"*": OpRule(ignore=True)})
            found = self._judged({*self._counts[0], *self._counts[1]}, terms, BUILD_ALPHA / 2 / parts, "ops")
            main = [*(finding for finding in found if finding.kind == "group"), *main]
        return main, rest

    def samples(self, ops: Collection[OpId] = ()) -> tuple[list[Sample], list[Sample]]:
        """One for each capture, with the total, the figures and these ops."""
        base, head = ([self._sample(p, ops, figures(side)) for p in side] for side in self._sides)
        return base, head

    def _sample(self, profile: Profile, ops: Collection[OpId], usual: dict[Metric, float]) -> Sample:
        noisy = {metric: value for metric, value in profile.figures_by_metric().items() if not metric.exact}
        series: dict[Key, Series] = {(metric, None): (value,) for metric, value in (usual | noisy).items()}
        summed = sum(op.self_time for op in profile.ops if op.id in self._summed)
        series[self.time, None] = ((self._has_totals and profile.total) or summed,)
        return Sample(series | {(self.time, op.id): (op.self_time,) for op in profile.ops if op.id in ops})

    def _in_domain(self, domain: Domain) -> set[OpId]:
        return {op for op in self._chosen if op[0] == domain}

    def _calls(self, side: Sequence[Profile], ops: set[OpId]) -> tuple[OpWork, ...] | None:
        if self._footing.per_call:
            return None
        return agreed_ops(
            [[OpWork(o.name, o.domain, o.count or None) for o in p.ops if o.id in ops] for p in side]
        )

    def _judged(self, ops: set[OpId], rules: Rules, alpha: float, noun: str) -> list[Finding]:
        samples = self.samples(ops)
        design = (SeveralCaptures if self._footing.has_noise else SingleCapture)(*samples)
        calls = self._calls(self._footing.base, ops), self._calls(self._footing.head, ops)
        table = OpTable(samples, calls, rules, self.time, self.time, noun=noun)
        wholes = untested_figures(*samples, self.time, rules)
        if rules.threshold == math.inf:  # then a metric's default does not apply either
            wholes = [each if each.name in rules.ops else replace(each, threshold=None) for each in wholes]
        each_alpha = row_alpha(table, alpha, sum(map(needs_test, wholes)))
        is_offset = table.has_grown and design.surely_fell(table.total.quantity)
        found = with_work(table, time_findings(table, design, alpha, each_alpha), is_offset=is_offset)
        found = [each for each in found if each.kind != "sum" or each.threshold != math.inf]
        sums = {finding.name for finding in found if finding.kind == "sum"}
        judged = [judged_figure(figure, design, each_alpha) for figure in wholes]
        return [*(self._finished(finding, sums) for finding in found), *judged]

    def _finished(self, finding: Finding, sums: set[str]) -> Finding:
        """With its calls as they were recorded, and no verdict if it is only shown."""
        ops = self._summed if finding.ops is None else finding.ops
        old, new = (round(sum(side.get(op, 0) for op in ops), 9) or None for side in self._counts)
        finding = replace(finding, counts=(old, new))
        if finding.threshold == math.inf or (finding.judged_in and finding.judged_in not in sums):
            return replace(finding, verdict=None, threshold=None, judged_in=None)
        return finding
