"""How the false alarms are shared out, and when a row may pass or alarm. The figures are the manual's."""

import math
from dataclasses import replace

import pytest

from regressgate.compare.diff import Diff
from regressgate.compare.paired import PairedTest, alpha_at, smallest_provable
from regressgate.compare.plan import plan_rows
from regressgate.compare.stored import StoredTest
from regressgate.compare.timing import decide, slack_for
from regressgate.gate.stored import wants_another_run
from regressgate.model.sample import Evidence, Sample
from regressgate.model.workload import Group, OpRule, Rules
from regressgate.stats.estimates import Estimate, between_runs
from regressgate.tracediff.independent import IndependentTest, ThresholdTest
from tests.compare.exact import A, B, paired, runs, side, stored


def test_a_look_spends_what_the_manual_says():
    assert [alpha_at(pairs, 1.0) for pairs in (7, 8, 20)] == pytest.approx([0.2, 6.4 / 72, 6.4 / 420])


def test_the_builds_false_alarms_are_shared_over_workloads_rows_and_looks():
    rules = Rules(groups={"both": Group(time=("a", "b"))})
    found = paired(runs(8, a=1, b=1), runs(8, a=2, b=2, noise=0.01), rules, declared=4).comparison
    total = 0.01 / 4 / 2 * 6.4 / 72
    assert (1 - found.total.confidence) / 2 == pytest.approx(total)
    assert [(1 - row.confidence) / 2 for row in (*found.ops, *found.groups)] == pytest.approx([total / 3] * 3)


@pytest.mark.parametrize(
    ("pairs", "head", "last_look", "verdict"),
    [
        (3, 1, False, "inconclusive"),
        (4, 1, False, "pass"),
        (7, 2, False, "inconclusive"),
        (8, 2, False, "regressed"),
        (7, 0.5, False, "pass"),
        (8, 0.5, False, "improved"),
        (2, 2, True, "inconclusive"),
        (3, 2, True, "regressed"),
    ],
)
def test_the_fewest_pairs_for_each_verdict(pairs, head, last_look, verdict):
    test = PairedTest(runs(pairs, a=1), runs(pairs, a=head), last_look=last_look)
    found = test.test(None, 0.05, 0.001)
    assert (found.verdict, found.threshold) == (verdict, 0.05)


def test_a_pair_is_the_median_of_its_rounds_in_which_the_op_ran():
    base = Sample((1,) * 5, {A: (10, 10, 10, 0, 0), B: (0,) * 5})
    head = Sample((1,) * 5, {A: (20, 20, 900, 0, 0), B: (0, 0, 0, 0, 50)})
    test = PairedTest([base], [head])
    assert [test.log_ratios(row) for row in ([A], [B], [("cpu", "c")])] == [
        [math.log(2)],
        [math.log(50)],
        [0],
    ]
    assert PairedTest([head], [base]).log_ratios([B]) == [-math.log(50)]


@pytest.mark.parametrize(
    ("share", "slack"), [(0.5, 1.2), (0.125, 1.2), (0.1, 1.5), (0.05, 3), (0.01, 4), (0, 4)]
)
def test_a_smaller_op_is_pinned_down_less(share, slack):
    assert slack_for(share) == pytest.approx(slack)


def test_an_op_with_a_threshold_of_its_own_is_pinned_down_however_small():
    base = runs(8, a=97, b=3)
    head = [replace(s, ops=s.ops | n.ops) for s, n in zip(base, runs(8, b=3, noise=0.1), strict=True)]
    assert paired(base, head).comparison.verdict == "pass"
    assert paired(base, head, Rules(ops={"b": OpRule(0.05)})).comparison.verdict == "inconclusive"


@pytest.mark.parametrize(
    ("change", "error", "verdict"),
    [
        (0.051, 0, "regressed"),
        (0.049, 0, "pass"),
        (-0.051, 0, "improved"),
        (-0.049, 0, "pass"),
        (-0.10, 0.04, "pass"),  # a gain that is not proven
        (0.0, 0.029, "pass"),
        (0.0, 0.030, "inconclusive"),
    ],
)
def test_the_edges_of_the_rule_for_one_row(change, error, verdict):
    assert decide(Estimate(math.log1p(change), error, 1000), 0.05, 0.001).verdict == verdict


@pytest.mark.parametrize("kind", [PairedTest, StoredTest, IndependentTest])
@pytest.mark.parametrize(
    ("count", "head", "noise", "is_sure"),
    [(8, 0.8, 0.01, True), (8, 0.99, 0.1, False), (8, 1.2, 0.01, False), (1, 0.5, 0, False)],
)
def test_a_gain_is_sure_only_when_its_interval_excludes_zero(kind, count, head, noise, is_sure):
    base = runs(8 if kind is StoredTest else count, a=1, b=1)
    test = kind(base, runs(count, a=head, b=1, total=2 * head, noise=noise))
    assert (test.surely_faster(None), test.surely_faster([A]), test.surely_faster([B])) == (
        is_sure,
        is_sure,
        False,
    )


@pytest.mark.parametrize(
    ("head", "verdict"), [(1.25, "pass"), (1.26, "regressed"), (0.75, "pass"), (0.74, "improved")]
)
def test_one_capture_a_side_is_held_against_the_threshold(head, verdict):
    test = ThresholdTest(runs(1, a=1), runs(1, a=head))
    assert (test.test(None, 0.25, 0.001).verdict, test.surely_faster(None)) == (verdict, False)


@pytest.mark.parametrize(("count", "verdict"), [(1, "inconclusive"), (2, "regressed")])
def test_separate_captures_need_two_a_side(count, verdict):
    assert IndependentTest(runs(count, a=1), runs(3, a=2)).test([A], 0.05, 0.001).verdict == verdict


@pytest.mark.parametrize(
    ("head", "verdict", "suspect"),
    [
        ({"a": 1.3, "b": 1, "probe": 1}, "regressed", False),
        ({"a": 0.7, "b": 1, "probe": 1}, "improved", False),
        ({"a": 1.3, "b": 1, "probe": 1.3}, "pass", True),  # the machine may be slower
        ({"a": 1, "b": 0.7, "probe": 0.7}, "pass", True),  # or faster, and this op not
        ({"a": 1.3, "b": 1.3, "probe": 1}, "pass", False),  # the total's business
        ({"a": 1, "b": 0.7, "probe": 1}, "pass", False),
        ({"a": 0.7, "b": 0.7, "probe": 0.7}, "pass", False),
        ({"a": 1, "b": 1, "probe": 1}, "pass", False),
    ],
)
def test_a_stored_alarm_needs_every_view_and_a_hint_asks_for_a_paired_run(head, verdict, suspect):
    found = StoredTest(runs(8, a=1, b=1, probe=1), runs(2, **head)).test([A], 0.05, 0.005, [[B]])
    assert (found.verdict, found.suspect, found.threshold) == (verdict, suspect, 0.05)


def test_stored_times_alarm_on_two_runs_and_spend_a_fifth_of_the_tail_on_each_look():
    base = runs(8, a=1)
    assert StoredTest(base, runs(1, a=2)).test(None, 0.05, 0.005).verdict == "inconclusive"
    assert StoredTest(base[:1], runs(5, a=2)).test(None, 0.05, 0.005).estimate is None
    assert StoredTest(base, ()).test(None, 0.05, 0.005).estimate is None
    found = StoredTest(base[:2], runs(2, a=2)).test(None, 0.05, 0.005)
    assert (found.verdict, found.alpha, found.estimate.change) == ("regressed", 0.001, pytest.approx(1))


def test_processes_of_one_parent_are_one_run():
    head = [replace(sample, parent=0) for sample in runs(6, a=2)]
    assert StoredTest(runs(8, a=1), head).test(None, 0.05, 0.005).verdict == "inconclusive"


def test_a_stored_threshold_is_what_the_best_view_can_prove_whatever_heads_noise():
    def threshold(base_noise, head_noise, *peers):
        test = StoredTest(runs(8, a=1, b=1, noise=base_noise), runs(2, a=1, b=1, noise=head_noise))
        return test.test([A], 0.01, 0.005, peers).threshold

    assert threshold(0, 0) == threshold(0, 0.5) == pytest.approx(math.expm1(3.098 * 0.02), rel=1e-3)
    assert threshold(0.1, 0, [B]) == pytest.approx(math.expm1(3.098 * 0.015), rel=1e-3)
    best = between_runs([0.1, -0.1] * 4, [0], 0.02, head_runs=5)
    assert best.error == pytest.approx(math.sqrt(0.08 / 7 * (1 / 8 + 1 / 5) + 0.02**2))
    assert threshold(0.1, 0) == pytest.approx(replace(best, df=best.df + 4).interval(0.001)[1])


def test_the_smallest_provable_change_is_a_t_interval_on_the_kept_pairs():
    expected = Estimate(0, 0.06 / math.sqrt(12), 7).interval(alpha_at(12, 0.001))[1]
    assert smallest_provable(12, 0.06, 0.001) == pytest.approx(expected)


def planned(base, head, rules=None, **calls):
    diff = Diff(side(runs(2, total=100, **base)), side(runs(2, total=100, **head), **calls), rules or Rules())
    return {
        "".join(name for _, name in plan.members): (plan.sum_name, round(plan.threshold, 6), plan.steady)
        for plan in plan_rows(diff)
    }


def test_which_rows_are_tested():
    alone, small = (None, 0.05, True), ("(small ops)", 0.05, True)
    ops = {"a": 50, "b": 1.5, "c": 1}
    assert planned(ops, ops) == {"a": alone, "bc": small}
    assert planned(ops, ops | {"b": 2}) == {"a": alone, "b": alone}
    assert planned(ops, ops, Rules(ops={"a": OpRule(ignore=True), "c": OpRule(0.5)})) == {}
    assert planned(ops, ops, a=101) == {"a": (None, 0.05, False), "bc": small}
    assert planned(ops, ops, b=101, c=101) == {"a": alone, "bc": ("(changed ops)", 0.8, False)}
    assert planned(ops, ops, b=101) == {"a": alone}
    assert planned(ops, ops, Rules(ops={"a": OpRule(ignore=True)})) == {"bc": small}
    assert planned(ops, ops, Rules(ops={"a": OpRule(0.2)}), a=101, b=99) == {
        "ab": ("(changed ops)", 0.2, False)
    }


@pytest.mark.parametrize(
    ("pairs", "head", "calls", "verdict", "wishes"),
    [
        (8, {"a": 1, "b": 9}, {}, "pass", ""),
        (4, {"a": 2, "b": 9}, {}, "inconclusive", "in_doubt"),
        (8, {"a": 2, "b": 8}, {}, "regressed", "suspect"),
        (4, {"a": 1, "b": 5}, {}, "pass", "hopeful"),
        (8, {"a": 1, "b": 5}, {}, "improved", ""),
        (8, {"a": 0.5, "b": 9, "total": 10.2}, {}, "pass", ""),  # a faster op, but no gain
        (4, {"a": 1, "b": 9}, {"a": 200}, "regressed", ""),
        (4, {"a": 1, "b": 8.9}, {"a": 200}, "regressed", "in_doubt"),  # the growth may yet pay for itself
        (8, {"a": 2, "b": 7.9}, {"a": 200}, "improved", "suspect"),
        (8, {"a": 3, "b": 8, "total": 9}, {"a": 200, "b": 50}, "regressed", "suspect"),
    ],
)
def test_a_judgement_says_whether_more_samples_could_change_it(pairs, head, calls, verdict, wishes):
    found = paired(runs(pairs, a=1, b=9), runs(pairs, **head), calls=calls)
    assert found.comparison.verdict == verdict
    assert " ".join(name for name in ("in_doubt", "hopeful", "suspect") if getattr(found, name)) == wishes


@pytest.mark.parametrize(
    ("noise", "head", "threshold", "verdict", "detectable"),
    [
        (0.13, 1, 0.05, "pass", 0.3),
        (0.13, 1.15, 0.05, "inconclusive", 0.33),
        (0.3, 1, 0.05, "inconclusive", 0.38),
        (0.3, 1, 0.5, "pass", 0.5),
    ],
)
def test_a_noisy_baseline_passes_only_what_rules_out_30_percent_unless_the_threshold_allows(
    noise, head, threshold, verdict, detectable
):
    judgement = stored(runs(8, a=1, noise=noise), runs(5, a=head), Rules(threshold=threshold))
    found = judgement.comparison
    assert (found.verdict, judgement.in_doubt) == (verdict, verdict == "inconclusive")
    assert found.detectable == pytest.approx(detectable, abs=0.01)


@pytest.mark.parametrize(("head", "verdict"), [(1.05, "pass"), (1.3, "inconclusive"), (1.5, "regressed")])
def test_a_stored_alarm_allows_for_a_mood_that_moves_all_runs(head, verdict):
    test = StoredTest(runs(8, a=1, noise=0.1), runs(5, a=head, noise=0.1))
    assert test.test([A], 0.05, 0.005).verdict == verdict


@pytest.mark.parametrize(
    ("head", "calls", "goes_on"), [(2, None, True), (2, {"a": 200}, False), (1, None, False)]
)
def test_an_alarm_on_stored_times_alone_is_sampled_to_the_last_run(head, calls, goes_on):
    judgement = stored(runs(8, a=1, b=1, total=4), runs(2, a=1, b=1, total=4 * head), calls=calls)
    assert wants_another_run(judgement, 2) == goes_on


def test_an_op_that_base_lacks_is_not_tested_alone_even_when_no_work_was_counted():
    diff = Diff(Evidence(runs(2, a=1)), Evidence(runs(2, a=1, b=1)), Rules())
    assert [plan.members for plan in plan_rows(diff)] == [(A,)]


@pytest.mark.parametrize("kind", [IndependentTest, ThresholdTest])
def test_an_op_of_separate_captures_is_judged_by_its_own_time(kind):
    test = kind(runs(3, a=1, b=9), runs(3, a=2, b=8))
    assert [test.test(row, 0.05, 0.001).verdict for row in ([A], [B], None)] == [
        "regressed",
        "improved",
        "pass",
    ]
    assert (test.surely_faster([B]), test.surely_faster(None)) == (kind is IndependentTest, False)


def test_a_gain_on_three_pairs_counts_only_once_the_budget_is_spent():
    sides = runs(3, a=2), runs(3, a=1)
    assert [PairedTest(*sides, last_look=last).surely_faster(None) for last in (False, True)] == [False, True]


def test_a_large_op_is_pinned_down_more_than_a_small_one():
    base = runs(8, a=50, b=3, total=100)
    head = [replace(sample, totals=base[0].totals) for sample in runs(8, a=50, b=3, noise=0.1)]
    assert {row.name: row.verdict for row in paired(base, head).comparison.ops} == {
        "a": "inconclusive",
        "b": "pass",
    }


def test_stored_ops_and_groups_that_slowed_with_their_peers_are_shown_slower_but_not_blamed():
    rules = Rules(groups={"g": Group(time=("a",))})
    found = stored(runs(8, a=1, b=1), runs(2, a=1.5, b=1.5), rules).comparison
    shown = [(row.verdict, round(row.change, 6)) for row in (*found.ops, *found.groups, found.total)]
    assert shown == [("pass", 0.5)] * 3 + [("regressed", 0.5)]


def test_only_ops_of_unchanged_work_are_peers():
    rules = Rules(groups={"g": Group(time=("a",))})
    found = stored(runs(8, a=1, b=1), runs(2, a=1.5, b=1.5), rules, calls={"b": 101}).comparison
    assert {row.name: row.verdict for row in found.rows}.items() >= {
        "a": "regressed",
        "g": "regressed",
    }.items()


def test_the_peers_move_is_the_median_of_each_ones_own():
    base, head = runs(8, a=1, b=100, c=1, d=10), runs(2, a=1.5, b=50, c=1.2, d=30)
    found = StoredTest(base, head).test([A], 0.05, 0.005, [[("cpu", name)] for name in "bcd"])
    assert (found.verdict, found.estimate.change) == ("regressed", pytest.approx(0.25))


@pytest.mark.parametrize("alpha", [5e-3, 5e-6])
@pytest.mark.parametrize(("head", "suspect"), [(1.047, False), (1.049, True)])
def test_a_hint_asks_for_a_paired_run_however_large_the_build(head, suspect, alpha):
    assert StoredTest(runs(8, a=1), runs(1, a=head)).test(None, 0.01, alpha).suspect == suspect


def test_a_view_over_the_threshold_that_holds_zero_stops_a_stored_alarm():
    head = [replace(s, probe_ns=math.exp(0.3 * (-1) ** s.parent)) for s in runs(2, a=1.2)]
    assert StoredTest(runs(8, a=1, probe=1), head).test(None, 0.05, 0.005).verdict == "inconclusive"


def test_a_stored_row_passes_within_its_slack():
    test = StoredTest(runs(8, a=1), runs(2, a=1.1))
    assert [test.test(None, 0.12, 0.005, slack=slack).verdict for slack in (1.1, 1.3)] == [
        "inconclusive",
        "pass",
    ]
