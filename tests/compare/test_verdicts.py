"""What the verdict must get right, in both modes and on several seeds."""

import functools
from dataclasses import replace

import pytest

from regressgate.model.workload import Group, OpRule, Rules, Tolerance
from tests.compare import synthetic
from tests.compare.synthetic import MIB, OPS, Code, Op, blamed, elsewhere, paired, stored

BASE = Code()


@pytest.fixture(params=[(mode, seed) for mode in ("paired", "stored") for seed in range(3)], ids=str)
def gate(request):
    mode, seed = request.param
    return functools.partial(getattr(synthetic, mode), seed=seed)


@pytest.fixture(params=[paired, stored, elsewhere])
def anywhere(request):
    return request.param


@pytest.mark.parametrize("machine", [0.7, 1.0, 1.4])
def test_a_busier_or_quieter_machine_passes(gate, machine):
    assert gate(BASE, replace(BASE, machine=machine)).verdict == "pass"


def test_one_slower_op_is_named_though_the_total_hardly_moves(gate):
    found = gate(BASE, BASE.scaled(1.15, "add"))
    assert (found.verdict, blamed(found)) == ("regressed", {"add"})
    worst = found.ops[0]
    assert worst.name == "add"
    assert 0 < worst.interval[0] < 0.15 < worst.interval[1]
    assert worst.difference == pytest.approx(worst.base * worst.change)


def test_a_gain_elsewhere_does_not_hide_a_slower_op(gate):
    found = gate(BASE, BASE.scaled(1.15, "add").scaled(0.6, "mm"))
    assert (found.verdict, blamed(found)) == ("regressed", {"add"})
    assert found.total.change < -0.1


def test_a_slowdown_of_every_op_regresses_the_total(gate):
    found = gate(BASE, BASE.scaled(1.3))
    assert (found.verdict, found.total.verdict) == ("regressed", "regressed")


def test_slower_python_between_the_ops_regresses_only_the_total(gate):
    found = gate(BASE, replace(BASE, between_ms=4))
    assert (found.verdict, blamed(found)) == ("regressed", {"Total"})


def test_an_op_is_not_blamed_when_all_the_others_get_faster(gate):
    found = gate(BASE, BASE.scaled(0.7, *(name for name in OPS if name != "add")))
    assert (found.verdict, blamed(found)) == ("improved", set())


@pytest.mark.parametrize("ms", [2.8, 1.5])
def test_three_ops_may_be_fused_into_one_that_is_no_slower(gate, ms):
    found = gate(BASE, BASE.with_ops(add=None, gelu=None, norm=None, fused=Op(ms)))
    assert found.verdict in ("pass", "improved")
    presence = {row.name: row.presence for row in found.ops}
    assert (presence["fused"], presence["add"], presence["mm"]) == ("added", "removed", "both")


def test_a_fused_op_that_is_slower_is_named(gate):
    found = gate(BASE, BASE.with_ops(add=None, gelu=None, norm=None, fused=Op(4.2)))
    assert (found.verdict, found.ops[0].name) == ("regressed", "fused")


@pytest.mark.parametrize("grown", [Op(1.75, calls=10, elements=10000), Op(1.75, elements=10000)])
def test_more_work_regresses_on_any_hardware(anywhere, grown):
    found = anywhere(BASE, BASE.with_ops(add=grown))
    assert (found.verdict, found.ops[0].name, found.ops[0].verdict) == ("regressed", "add", "regressed")


def test_more_calls_regress_even_when_the_times_show_nothing(anywhere):
    found = anywhere(BASE, BASE.with_ops(add=Op(1.4, calls=10)))
    row = found.ops[0]
    assert (row.name, row.metric, row.base, row.head, row.change) == ("add", "calls", 8, 10, 0.25)


def test_growth_under_the_threshold_or_min_share_passes(gate):
    assert gate(BASE, BASE.with_ops(add=Op(1.4, elements=8200))).verdict == "pass"
    assert gate(BASE, BASE.with_ops(sub=Op(0.11, calls=9))).verdict == "pass"


def test_a_copy_that_a_faster_total_offsets_passes(gate):
    found = gate(BASE, BASE.with_ops(copy=Op(0.5)).scaled(0.3, "mm"))
    assert found.verdict == "improved"
    assert found.note_types == ("growth-offset",)


def test_faster_with_a_different_result_is_wrong(gate):
    found = gate(BASE, replace(BASE.scaled(0.5), result=1.01))
    assert found.verdict == "wrong-output"
    assert "1.01" in found.reason


@pytest.mark.parametrize("output", [False, Tolerance(rtol=0.02)])
def test_the_output_check_follows_its_setting(output):
    assert paired(BASE, replace(BASE, result=1.01), Rules(output=output)).verdict == "pass"


def test_a_different_result_is_a_note_on_other_hardware_or_with_a_new_baseline():
    head = replace(BASE, result=2.0)
    for found, verdict in (
        (elsewhere(BASE, head), "untimed"),
        (paired(BASE, head, output_may_differ=True), "pass"),
    ):
        assert found.verdict == verdict
        assert found.note_types == ("output-differs",)


def test_missing_gpu_kernels_are_an_error_and_never_a_gain(gate):
    found = gate(BASE.with_ops(gemm=Op(20, domain="kernel")), BASE)
    assert (found.verdict, found.reason_type) == ("error", "kernels-missing")


def test_a_free_op_may_be_added(anywhere):
    found = anywhere(BASE, BASE.with_ops(view=Op(0.01, calls=1, allocated=0, free=True)))
    assert found.verdict == ("untimed" if anywhere is elsewhere else "pass")


def test_other_hardware_is_untimed_however_slow():
    found = elsewhere(BASE, replace(BASE, machine=3))
    assert found.verdict == "untimed"
    assert "time" not in found.compared


def test_too_much_noise_is_never_a_pass(gate):
    wild = replace(BASE, noise=0.9)
    assert gate(wild, wild).verdict == "inconclusive"


def test_a_pass_says_what_it_could_have_seen(gate):
    assert 0.05 <= gate(BASE, BASE).detectable < 0.15


def test_two_pairs_decide_nothing():
    assert paired(BASE, BASE.scaled(3), most=2).verdict == "inconclusive"


def test_three_pairs_decide_a_gross_change_once_the_budget_is_spent():
    assert paired(BASE, BASE.scaled(3), most=3).verdict == "regressed"


def test_the_most_specific_rule_wins(gate):
    head = BASE.scaled(1.2, "add")
    assert blamed(gate(BASE, head)) == {"add"}
    assert blamed(gate(BASE, head, Rules(ops={"a*": OpRule(threshold=0.4)}))) == set()
    assert blamed(gate(BASE, head, Rules(ops={"a*": OpRule(ignore=True)}))) == set()
    exact = Rules(threshold=0.5, ops={"a*": OpRule(ignore=True), "add": OpRule(threshold=0.05)})
    assert blamed(gate(BASE, head, exact)) == {"add"}


def test_a_rule_for_no_op_is_pointed_out():
    found = paired(BASE, BASE, Rules(ops={"aad": OpRule(threshold=0.1)}))
    assert found.note_types == ("unknown-op",)
    assert "aad" in found.notes[0]


def test_small_ops_are_judged_as_one_row(gate):
    found = gate(BASE, BASE.scaled(1.3, "mul", "sub"))
    assert blamed(found) == {"(small ops)", "mul"}


def test_a_group_sums_its_ops_and_has_its_own_threshold():
    rules = Rules(threshold=0.5, groups={"both": Group(("mm",), ("mm", "add"), threshold=0.05)})
    found = paired(BASE, BASE.scaled(1.2, "mm", "add"), rules)
    assert blamed(found) == {"both"}
    assert (found.groups[0].base_count, found.groups[0].change) == (8, pytest.approx(0.2, abs=0.02))


def test_a_noisy_baseline_raises_the_threshold_and_shows_it():
    noisy = replace(BASE, noise=0.04)
    assert stored(noisy, noisy).total.threshold > stored(BASE, BASE).total.threshold > 0.05


def test_a_higher_peak_regresses(gate):
    head = replace(BASE, peak=130 * MIB)
    assert blamed(gate(BASE, head)) == {"peak memory"}
    assert gate(BASE, head, Rules(memory_threshold=0.5)).verdict == "pass"
    assert gate(BASE, head, Rules(memory_threshold=False)).verdict == "pass"


def test_an_op_that_allocates_more_is_named_but_only_on_the_same_hardware(gate):
    head = BASE.with_ops(add=Op(1.4, allocated=3 * MIB))
    assert elsewhere(BASE, head).verdict == "untimed"
    found = gate(BASE, head)
    assert (found.verdict, found.ops[0].name, found.ops[0].metric) == ("regressed", "add", "memory")


def test_bytes_that_move_between_ops_are_no_growth(gate):
    head = BASE.with_ops(add=Op(1.4, allocated=2 * MIB), gelu=Op(0.8, allocated=0))
    assert gate(BASE, head).verdict == "pass"
