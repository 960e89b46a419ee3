"""The verdicts on the default metrics and on hash seeds, from seeded samples."""

import math
import random
from dataclasses import replace

import pytest

from regressgate.compare.designs import PairedDesign
from regressgate.compare.judge import judge
from regressgate.model import notes
from regressgate.model.metric import FIRST_CALL, GROWTH, IMPORT, MEAN, NUMPY_BYTES, SET_UP, START, Metric
from regressgate.model.sample import Evidence
from regressgate.model.workload import MetricRule, Rules
from regressgate.stats.estimates import BUILD_ALPHA
from regressgate.stats.stopping import PairLimits, sample_pairs
from tests.compare.synthetic import MIB, MS, sample_of

USUAL = {"total": 4 * MS, IMPORT: 2000 * MS, SET_UP: 5 * MS, FIRST_CALL: 8 * MS, MEAN: 4 * MS, GROWTH: 0}
USUAL[NUMPY_BYTES] = 0


def gate(changes, rules=None, *, base=(), seed=0, calls=1000, compiles=False, by_seed=0.0):
    """The last judgement, and what each pair was asked for. Hash seeds are as costly as can be."""
    rng, sides, asked = random.Random(seed), ([], []), []
    wanted, hash_seed, luck = {"cold start", "long run", "growth run"}, -1, 0

    def take():
        nonlocal hash_seed, luck
        if not asked or "hash seed" in wanted:
            hash_seed, luck = hash_seed + 1, rng.gauss(0, by_seed)
        asked.append(set(wanted))
        for samples, values, shift in zip(
            sides, (USUAL | dict(base), USUAL | changes), (0, luck), strict=True
        ):
            speed = math.exp(shift + rng.gauss(0, 0.02))
            figures = {
                metric: value * (math.exp(rng.gauss(0, 0.15)) if metric in START else speed)
                for metric, value in values.items()
                if metric != "total"
                if getattr(metric, "needs", None) in (None, *wanted) or (metric in START and not compiles)
            }
            samples.append(
                replace(sample_of([values["total"] * speed], figures=figures), hash_seed=hash_seed)
            )
        return len(asked)

    def look(is_last):
        nonlocal wanted
        evidence = (Evidence(tuple(samples), longest_run=calls) for samples in sides)
        judgement = judge(rules or Rules(), *evidence, PairedDesign(*sides, last_look=is_last))
        wanted = judgement.wanted
        return judgement

    return sample_pairs(take, look, PairLimits(40, first_look=1)), asked


def regressed(judgement):
    return {finding.name for finding in judgement.findings if finding.verdict == "regressed"}


@pytest.mark.parametrize(
    ("metric", "value"),
    [
        (MEAN, 4.4 * MS),
        (IMPORT, 3400 * MS),
        (SET_UP, 400 * MS),
        (FIRST_CALL, 30 * MS),
        (GROWTH, 1e6),
        (NUMPY_BYTES, 8 * MIB),
    ],
    ids=lambda each: getattr(each, "name", ""),
)
def test_each_fails_the_build_by_itself_unless_it_is_off_or_allowed(metric, value):
    assert regressed(gate({metric: value})[0]) == {metric.name}
    off, _ = gate({metric: value}, Rules(metrics={metric.name: False}))
    assert (off.verdict, metric.name in {finding.name for finding in off.findings}) == ("pass", False)
    lax = Rules(metrics={metric.name: MetricRule(threshold=2.0)})
    assert gate({metric: value}, lax, base={metric: value / 2})[0].verdict == "pass"


@pytest.mark.parametrize(
    "changes", [{SET_UP: 100 * MS}, {FIRST_CALL: 13 * MS}, {GROWTH: 500}, {NUMPY_BYTES: MIB / 2}], ids=str
)
def test_a_large_ratio_of_next_to_nothing_passes(changes):
    assert gate(changes)[0].verdict == "pass"


@pytest.mark.parametrize("compiles", [False, True])
def test_clean_builds_pass_with_one_long_run(compiles):
    runs = [gate({}, seed=seed, compiles=compiles) for seed in range(100)]
    assert {judgement.verdict for judgement, _ in runs} == {"pass"}
    assert {sum("long run" in wanted for wanted in asked) for _, asked in runs} == {1}


def test_a_slower_compile_gets_more_cold_starts_and_fails():
    judgement, asked = gate({FIRST_CALL: 40_000 * MS}, base={FIRST_CALL: 20_000 * MS}, compiles=True)
    assert (regressed(judgement), sum("cold start" in wanted for wanted in asked) >= 8) == (
        {"first call"},
        True,
    )


def test_a_slowdown_of_every_call_is_the_totals_alone():
    judgement, _ = gate({"total": 40 * MS, MEAN: 40 * MS, FIRST_CALL: 44 * MS})
    assert regressed(judgement) == {"Total"}
    assert {f.name for f in judgement.findings if f.judged_in == "Total"} == {"mean", "first call"}


def test_the_start_gets_a_workloads_laxer_threshold():
    assert gate({IMPORT: 3400 * MS}, Rules(threshold=2.0))[0].verdict == "pass"


def test_an_import_may_move_into_the_set_up_but_not_into_the_first_call():
    moved, _ = gate({IMPORT: 500 * MS, SET_UP: 1400 * MS})
    assert (regressed(moved), notes.StartMoved("set-up") in moved.notes) == (set(), True)
    assert regressed(gate({IMPORT: 500 * MS, FIRST_CALL: 1400 * MS})[0]) == {"first call"}


def test_a_cold_disk_in_the_only_cold_start_does_not_hide_a_slower_import():
    def side(first_s, later_s, pairs):
        starts = [{IMPORT: first_s * 1e9}, *[{}] * 3, *[{IMPORT: later_s * 1e9}] * pairs]
        return [sample_of([MS], figures=figures) for figures in starts]

    for pairs, verdict in ((0, "inconclusive"), (8, "regressed")):
        sides = side(4.4, 0.4, pairs), side(5.4, 1.4, pairs)
        assert judge(Rules(), *map(Evidence, sides), PairedDesign(*sides)).verdict == verdict


def test_growth_in_a_run_too_short_for_a_cache_to_fill_is_inconclusive():
    judgement, _ = gate({GROWTH: 1e6}, calls=30)
    assert (judgement.verdict, judgement.reason) == ("inconclusive", notes.GrowthUnproven(30))
    assert gate({GROWTH: 1e8}, calls=30)[0].verdict == "regressed"


def test_a_faster_total_pays_for_numpys_bytes():
    assert gate({"total": 2 * MS, MEAN: 2 * MS, NUMPY_BYTES: 8 * MIB})[0].verdict == "improved"


def test_an_add_ons_metric_keeps_its_name_and_its_own_rules():
    own = Metric("import", "ns", category="time")
    judgement, _ = gate({own: 2 * MS}, base={own: MS})
    assert [f.verdict for f in judgement.findings if f.name == "import"] == ["regressed"]


def test_a_cost_that_follows_the_hash_seed_keeps_to_the_builds_false_alarms():
    """Judged by its pairs alone, nearly half of these builds would fail."""
    verdicts = [gate({}, seed=seed, by_seed=0.4)[0].verdict for seed in range(100)]
    assert verdicts.count("regressed") <= BUILD_ALPHA * len(verdicts)
    assert gate({"total": 12 * MS, MEAN: 12 * MS}, by_seed=0.4)[0].verdict == "regressed"
