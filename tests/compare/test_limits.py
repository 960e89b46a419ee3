"""Each rule that needs no statistics, just inside and just outside its limit."""

from dataclasses import replace
from pathlib import Path

import pytest

from regressgate.compare.patterns import matches, threshold_for
from regressgate.compare.work import Step, agreed_work, can_compare, output_difference, work_changes
from regressgate.model.metric import CALLS, FLOPS, TIME
from regressgate.model.notes import OutputDiffers
from regressgate.model.profile import Profile
from regressgate.model.sample import Evidence
from regressgate.model.work import Array, OpWork, Work
from regressgate.model.workload import OpRule, Rules, Tolerance
from regressgate.worker.digest import digest
from tests.compare.exact import judged, runs
from tests.compare.synthetic import MIB, blamed, sample_of

KIB = 1 << 10


def peaks(*sizes):
    return Evidence([sample_of((1.0,), peak=None if size is None else size * MIB) for size in sizes])


def peak_row(base, head):
    return next(iter(judged(base, head).comparison.figures), None)


@pytest.mark.parametrize(
    ("base", "head", "verdict"),
    [
        ((100, 100), (110, 110), "pass"),
        ((100, 100), (111, 111), "regressed"),
        ((100, 100), (90, 90), "pass"),
        ((100, 100), (89, 89), "improved"),
        ((10, 10), (18, 18), "pass"),
        ((10, 10), (19, 19), "regressed"),
        ((90, 95, 100, 105, 110), (110, 115, 120, 125, 130), "pass"),  # the medians are 20% apart
        ((90, 95, 100, 105, 110), (70, 75, 80, 85, 90), "pass"),
        ((90, 95, 100, 105, 500), (0, 116, 120, 125, 130), "regressed"),  # one odd process hides nothing
    ],
)
def test_a_peak_is_judged_by_the_gap_between_quartiles(base, head, verdict):
    assert peak_row(peaks(*base), peaks(*head)).verdict == verdict


def test_a_peak_needs_two_processes_a_side_and_shows_the_limit_that_applied():
    assert peak_row(peaks(10, None), peaks(99, 99)) is None
    assert peak_row(peaks(10, 10), peaks(99, None)) is None
    row = peak_row(peaks(16, 16), peaks(20, 20))
    assert (row.base, row.head, row.change, row.threshold, row.unit) == (
        16 * MIB,
        20 * MIB,
        0.25,
        0.5,
        "bytes",
    )


def allocating(**sizes):
    return Evidence(
        work=Work(tuple(OpWork(name, allocated_bytes=size * KIB) for name, size in sizes.items()))
    )


@pytest.mark.parametrize(
    ("base", "head", "verdict", "grown"),
    [
        ({"a": 1000}, {"a": 1100}, "pass", ""),
        ({"a": 1000}, {"a": 1101}, "regressed", "a"),
        ({"a": 10}, {"a": 74}, "pass", ""),
        ({"a": 10}, {"a": 75}, "regressed", "a"),
        ({"a": 0}, {"a": 75}, "regressed", "a"),
        ({"a": 9900, "b": 100}, {"a": 9900, "b": 300}, "pass", ""),
        ({"a": 9900, "b": 100}, {"a": 9900, "b": 301}, "pass", "b"),
        ({"a": 5000, "b": 100, "c": 100}, {"a": 5400, "b": 2000, "c": 150}, "regressed", "b"),
        ({"a": 5000, "b": 100}, {"a": 4000, "b": 1500}, "pass", ""),
    ],
)
def test_bytes_allocated_must_pass_the_threshold_the_share_and_the_floor(base, head, verdict, grown):
    found = judged(allocating(**base), allocating(**head)).comparison
    (row,) = found.figures
    assert (row.verdict, "".join(op.name for op in found.ops if op.verdict == "regressed")) == (
        verdict,
        grown,
    )
    assert (row.base, row.head) == (sum(base.values()) * KIB, sum(head.values()) * KIB)


def test_a_profiler_that_counts_no_bytes_gives_no_row():
    side = Evidence(work=Work((OpWork("a"),)))
    assert judged(side, side).comparison.figures == ()


@pytest.mark.parametrize(
    ("old", "new", "mean", "differs"),
    [
        (8.0, 10.5, 1.0, False),
        (8.0, 10.6, 1.0, True),
        (-8.0, -5.4, 1.0, True),
        (0.0, 1.5, 4.0, False),  # near zero, the array's mean size sets the scale
        (0.0, 1.6, 4.0, True),
        (0.0, 0.6, None, True),
        ("nan", 1.0, 1.0, True),
        (1.0, "inf", 1.0, True),
    ],
)
def test_an_output_may_move_by_its_tolerance(old, new, mean, differs):
    base, head = ((Array("", "float32", (1,), (value,), mean),) for value in (old, new))
    assert bool(output_difference(base, head, Tolerance(rtol=0.25, atol=0.5))) == differs


def test_integers_are_exact_unless_a_tolerance_is_set_and_a_lost_part_differs():
    base, head = ((Array("[0]", "int64", (1,), (value,)),) for value in (1_000_000, 1_000_001))
    assert output_difference(base, head, Tolerance())
    assert not output_difference(base, head, Tolerance(rtol=0.01))
    assert output_difference(base, (), Tolerance()) == OutputDiffers("[0]", "gone")
    assert (can_compare(base, ()), can_compare(base, None), can_compare(None, base)) == (True, False, False)


@pytest.mark.parametrize(
    ("dtype", "within", "beyond"),
    [
        ("float32", 1.00009, 1.0002),
        ("float16", 1.007, 1.009),
        ("bfloat16", 1.06, 1.07),
        ("float8_e5m2", 1.25, 1.75),
    ],
)
def test_the_default_tolerance_follows_the_dtype_and_a_stated_one_does_not(dtype, within, beyond):
    base, near, far = ((Array("", dtype, (1,), (value,)),) for value in (1.0, within, beyond))
    assert [bool(output_difference(base, head, Tolerance())) for head in (near, far)] == [False, True]
    assert output_difference(base, near, Tolerance(rtol=1e-5))


def named(**values):
    return digest({name.replace("_", "::"): value for name, value in values.items()}, Path())


def test_outputs_that_were_only_renumbered_are_paired_in_the_order_of_their_numbers():
    base = named(onnx_Add99=1.0, onnx_Add101=2.0, logits=3.0)
    assert output_difference(base, named(onnx_Add101=1.0, onnx_Add103=2.0, logits=3.0), Tolerance()) is None
    for head, aspect in (
        (named(onnx_Add101=2.0, onnx_Add103=1.0, logits=3.0), "value"),
        (named(onnx_Add99=1.0, onnx_Add101=2.0, scores=3.0), "gone"),
        (named(onnx_Add99=1.0, logits=3.0), "gone"),
    ):
        assert output_difference(base, head, Tolerance()).aspect == aspect


def giving(count, *values):
    outputs = tuple(digest(value, Path()) for value in values)
    steady = len(values) == 1
    return Evidence(
        runs(count, a=1), output=outputs[0] if steady else None, unsteady=() if steady else outputs
    )


@pytest.mark.parametrize(
    ("count", "base", "head", "verdict", "goes_on"),
    [
        (4, [0], [1], "wrong-output", True),
        (8, [0], [1], "wrong-output", False),
        (4, [[0] * 100], [[1] * 100], "wrong-output", False),
        (4, [0], [1, 0], "pass", False),
        (8, [0], [1, 2], "wrong-output", False),
        (4, [0, 1], [1], "pass", False),
    ],
)
def test_a_small_output_that_may_differ_by_luck_takes_more_processes(count, base, head, verdict, goes_on):
    found, status = judged(giving(count, *base), giving(count, *head))
    assert (found.verdict, status.inconclusive) == (verdict, goes_on)


def counted(**calls):
    """Ops as (calls, share of the time), with no times."""
    ops = tuple(OpWork(name, calls=count, share=share) for name, (count, share) in calls.items())
    return Evidence(work=Work(ops, ops))


@pytest.mark.parametrize(
    ("head", "named"),
    [
        ({"a": (125, 0.5)}, ""),
        ({"a": (126, 0.5)}, "a"),
        ({"b": (200, 0.125)}, "b"),
        ({"b": (200, 0.12)}, ""),
        ({"b": (200, 0.12), "a": (200, 0.5)}, "a"),
        ({"b": (400, 0.1), "c": (400, 0.1)}, "bc"),  # between them they added 15% of the time
        ({"b": (200, 0.1), "c": (200, 0.1)}, ""),
        ({"a": (200, 0.5), "b": (99, 0.01)}, ""),  # one does less, so only times could judge
        ({"new": (1, 0.2)}, "new"),
    ],
)
def test_growth_must_pass_the_threshold_and_min_share(head, named):
    base = {"a": (100, 0.5), "b": (100, 0.01), "c": (100, 0.01)}
    found = judged(counted(**base), counted(**base | head), Rules(threshold=0.25, min_share=0.125), None)
    assert "".join(sorted(blamed(found.comparison))) == named
    assert found.comparison.verdict == ("regressed" if named else "untimed")


def test_an_ops_own_rule_applies_to_its_growth():
    base, head = counted(a=(100, 0.5)), counted(a=(120, 0.5))
    for rule, verdict in (
        (OpRule(0.3), "untimed"),
        (OpRule(ignore=True), "untimed"),
        (OpRule(0.1), "regressed"),
    ):
        found = judged(base, head, Rules(ops={"a": rule}), None).comparison
        assert found.verdict == verdict
    assert (found.ops[0].threshold, found.ops[0].unit, found.ops[0].interval) == (0.1, "calls", None)


def test_a_figure_on_which_processes_disagree_is_dropped():
    one = (OpWork("a", calls=2, flops=5, allocated_bytes=1, share=0.2), OpWork("b", calls=1))
    two = (OpWork("a", calls=2, flops=6, allocated_bytes=2, share=0.4),)
    agreed = agreed_work([Work(one, two), Work(two, two)])
    assert agreed == Work((OpWork("a", calls=2, share=0.3), OpWork("b")), two)
    assert work_changes(agreed.ops, one) == {}
    assert agreed_work([]) is None


def test_the_largest_step_is_told_and_of_equal_ones_the_plainest():
    def largest(**head):
        base = OpWork("a", calls=10, flops=1000, elements=1000)
        return work_changes([base], [replace(base, **head)])["cpu", "a"].largest

    assert largest(calls=20, flops=2001, elements=2001) == Step(CALLS, 10, 20)
    assert largest(calls=20, flops=2100) == Step(FLOPS, 1000, 2100)


@pytest.mark.parametrize(("head", "verdict"), [(125.0, "pass"), (126.0, "regressed")])
def test_a_profilers_figure_is_gated_only_when_it_is_named(head, verdict):
    profiles = (
        Profile("p", (), figures=(("size", "bytes", size), ("tax", "%", size))) for size in (100.0, head)
    )
    sides = (Evidence((sample_of((1e6,), figures=each.figures_by_metric()),) * 4) for each in profiles)
    found = judged(*sides, Rules(ops={"size": OpRule(0.25)})).comparison
    assert [(row.name, row.verdict) for row in found.figures] == [("size", verdict), ("tax", None)]
    assert (found.verdict, found.notes, found.compared) == (verdict, (), ("time",))


def test_sides_in_different_units_are_an_error_that_more_samples_cannot_mend():
    samples = (sample_of((1e6,)),) * 2
    found, status = judged(Evidence(samples), Evidence(samples, op_time=TIME.in_unit("cycles")))
    assert (found.verdict, found.reason_type, status.inconclusive) == ("error", "units-differ", False)


def test_patterns():
    assert matches("gemm<float[4]>\n", ["gemm<?loat[4]*"])
    assert not matches("gemm4", ["gemm[4]", "gemm", "gemm4?"])
    rules = Rules(ops={"*": OpRule(0.1), "m*": OpRule(0.2), "mm***": OpRule(0.3), "mm": OpRule(0.0)})
    assert [threshold_for(name, rules) for name in ("add", "mul", "mmx", "mm")] == [0.1, 0.2, 0.3, 0.0]
