"""Which rows take the blame, and the figures and order that a report gets."""

import pytest

from regressgate.compare.designs import PairedDesign
from regressgate.compare.findings import Finding, Judgement
from regressgate.model.metric import ALLOCATED, PEAK_MEMORY, TIME
from regressgate.model.report import Row
from regressgate.model.sample import Evidence
from regressgate.model.work import OpWork, Work
from regressgate.model.workload import Group, OpRule, Rules
from tests.compare.exact import having, judged, paired, runs, side, stored
from tests.compare.synthetic import MIB, blamed


def test_a_row_that_is_not_tested_still_has_both_sides_figures():
    rules = Rules(ops={"a": OpRule(ignore=True)}, groups={"none": Group(time=("absent",))})
    found = paired(runs(4, a=1, b=9), runs(4, a=3, b=9), rules, calls={"a": 7}).comparison
    figures = {"base": 1e6, "head": 3e6, "change": 2, "base_count": 100, "head_count": 7}
    assert found.ops[0] == Row(name="a", domain="cpu", verdict="ignored", **figures)
    assert found.groups == (Row(name="none"),)
    assert (found.id, found.samples, found.totals) == ("w", 4, ((1e7,) * 4, (1.2e7,) * 4))


def test_rows_come_by_verdict_then_time_before_memory_then_by_what_they_add():
    def op(name, verdict, base, head, metric=TIME):
        return Finding(
            kind="op", name=name, ops=(("cpu", name),), metric=metric, verdict=verdict, base=base, head=head
        )

    findings = [
        op("e", "regressed", 100, 109),
        op("d", "regressed", 50, 55),
        op("c", "regressed", 1, 99, ALLOCATED),
        op("b", "inconclusive", 1, 500),
        op("a", "pass", 1, 900),
    ]
    assert Judgement(verdict="regressed", findings=tuple(findings[::-1])).of_kind("op") == findings


@pytest.mark.parametrize(("slower", "leading", "other"), [(1, "calls", "time"), (2, "time", "calls")])
def test_an_op_keeps_its_finding_on_time_beside_the_one_on_work(slower, leading, other):
    found = paired(runs(8, a=5, b=5), runs(8, a=5 * slower, b=5), calls={"a": 200}).comparison
    assert [(row.name, row.metric) for row in found.ops] == [("a", leading), ("b", "time")]
    assert [(row.name, row.metric) for row in found.other_metrics] == [("a", other)]
    rows = {row.metric: (row.base, row.head) for row in (found.ops[0], *found.other_metrics)}
    assert rows == {"time": (5e6, 5e6 * slower), "calls": (100, 200)}


def test_head_is_as_measured_when_the_change_allows_for_a_slower_machine():
    found = stored(runs(8, a=1, probe=1), runs(2, a=1.5, probe=1.5)).comparison
    assert (found.verdict, found.total.base, found.total.head) == ("pass", 1e6, 1.5e6)
    assert (found.total.change, found.total.difference) == pytest.approx((0, 0), abs=1e-6)


def test_a_group_that_has_a_sums_name_is_not_taken_for_it():
    rules = Rules(groups={"(changed ops)": Group(time=("b",))})
    base, head = runs(8, a=50, b=10, c=10, total=100), runs(8, a=10, b=20, c=10, total=80)
    assert blamed(paired(base, head, rules, calls={"c": 200}).comparison) == {"b", "(changed ops)"}


def test_the_op_that_added_most_to_a_sum_is_named_and_not_the_largest():
    found = paired(runs(8, a=97, b=1.9, c=0.5), runs(8, a=97, b=1.9, c=1)).comparison
    assert blamed(found) == {"(small ops)", "c"}
    assert [row.judged_in for row in found.ops if row.name != "a"] == ["(small ops)"] * 2


def test_a_faster_total_offsets_only_the_ops_that_grew():
    base = runs(8, a=50, b=10, c=1, d=1, e=1, f=1, total=100)
    head = runs(8, a=10, b=12, c=1.5, d=1.5, e=1.5, f=1.4, total=80)
    found = paired(base, head, calls={"c": 200, "d": 200}).comparison
    assert blamed(found) == {"b", "(small ops)", "e"}


def test_changed_small_ops_offset_by_a_faster_total_are_not_blamed():
    base, head = runs(8, a=50, c=0.5, d=0.5, e=0.5, total=100), runs(8, a=10, c=1.5, d=1.5, e=1.5, total=90)
    grown = dict.fromkeys("cde", 101)
    assert blamed(paired(base, head, calls=grown).comparison) == set()
    no_faster = [having(sample, TIME, 100e6) for sample in head]
    assert blamed(paired(base, no_faster, calls=grown).comparison) == {"(changed ops)", "c"}


@pytest.mark.parametrize(("same_hardware", "named"), [(True, "inner"), (False, "outer")])
def test_inner_ops_are_judged_on_the_same_hardware_only(same_hardware, named):
    samples = runs(4, inner=1)

    def work(calls):
        return Work(*((OpWork(name, calls=calls, share=1),) for name in ("inner", "outer")))

    design = PairedDesign if same_hardware else None
    found = judged(Evidence(samples, work(1)), Evidence(samples, work(2)), design=design)
    assert blamed(found.comparison) == {named}


def test_work_that_only_one_side_counted_is_no_growth():
    samples = runs(4, a=1)
    found = judged(Evidence(samples), side(samples)).comparison
    assert (found.verdict, found.compared) == ("pass", ("time",))


@pytest.mark.parametrize(("free", "verdict"), [(True, "untimed"), (False, "regressed")])
def test_a_view_may_grow_however_large_its_share(free, verdict):
    ops = [(OpWork("view", calls=calls, share=0.5, free=free),) for calls in (1, 9)]
    assert judged(*(Evidence(work=Work(o, o)) for o in ops), design=None).comparison.verdict == verdict


def test_a_higher_peak_asks_for_a_paired_run():
    base, head = ([having(s, PEAK_MEMORY, size * MIB) for s in runs(4, a=1)] for size in (10, 99))
    assert paired(base, head).status.needs_pairs
