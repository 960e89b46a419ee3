"""False alarms and coverage over 2,000 builds of 200 rows, drawn from recorded noise.

    python -m benchmarks.planted.resampling FOLDER

Paired: it records pairs of each workload against a harmless edit of itself, a third beside neighbours.
A build draws whole pairs with replacement, swaps their sides at random, and follows the gate's stopping rule.
Stored: it holds the runs of one of FOLDER's baselines against another, with no paired run to confirm.
"""

import json
import math
import random
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks.planted.builds import CHOSEN_OPS, change, make_project
from benchmarks.planted.neighbours import neighbours
from benchmarks.planted.tables import rate
from regressgate.compare.diff import Diff
from regressgate.compare.judge import judge
from regressgate.compare.paired import PAIRS_TO_PASS, PAIRS_TO_REGRESS, PairedTest, alpha_at
from regressgate.compare.plan import plan_rows
from regressgate.compare.stored import MOST_HEAD_RUNS, StoredTest
from regressgate.compare.timing import SLACK, decide
from regressgate.config.load import load_workloads
from regressgate.config.project import find_project
from regressgate.gate.context import open_context
from regressgate.gate.stored import wants_another_run
from regressgate.measure.sampler import Sampler
from regressgate.model.workload import Rules
from regressgate.stats.estimates import BUILD_ALPHA, trimmed_mean
from regressgate.store.baselines import load_baseline

BUILDS, ROWS = 2000, 200
RECORDED_PAIRS = 45
MOST_PAIRS = 80  # about what the default budget buys


def record(folder):
    """For each workload, each pair's log ratio in each gated row, the total first."""
    scratch = make_project(folder / "build")
    change(scratch, "clean", 0)
    project = find_project(scratch.root)
    noise = {}
    with open_context(project, lambda *_: None) as context:
        for workload in load_workloads(project).workloads:
            sampler = Sampler(
                context.workers, [context.sides.base(workload, "HEAD"), context.sides.head(workload)]
            )
            for noisy, pairs in ((False, RECORDED_PAIRS * 2 // 3), (True, RECORDED_PAIRS // 3)):
                with neighbours(noisy):
                    for _ in range(pairs):
                        sampler.sample()
            base, head = (tally.evidence() for tally in sampler.tallies)
            diff = Diff(base, head, workload)
            plans = list(plan_rows(diff))
            rows = [None, *(plan.members for plan in plans)]
            test = PairedTest(base.samples, head.samples)
            noise[workload.id] = {
                "pairs": list(zip(*(test.log_ratios(members) for members in rows), strict=True)),
                "slacks": [SLACK, *(plan.slack(diff) for plan in plans)],
            }
    return noise


def workloads_of_a_build(noise):
    """Workloads in turn, until they have 200 rows between them."""
    rows_of, names = {name: len(recorded["slacks"]) for name, recorded in noise.items()}, []
    while sum(rows_of[name] for name in names) < ROWS:
        names.append(list(rows_of)[len(names) % len(rows_of)])
    return names


def draw(pairs, rng):
    sign = rng.choice((-1, 1))
    return [sign * ratio for ratio in rng.choice(pairs)]


def paired_alarm(recorded, alpha, threshold, rng):
    pairs = recorded["pairs"]
    alphas = [alpha / 2] + [alpha / 2 / (len(pairs[0]) - 1)] * (len(pairs[0]) - 1)
    drawn = [draw(pairs, rng) for _ in range(PAIRS_TO_PASS - 1)]
    for count in range(PAIRS_TO_PASS, MOST_PAIRS + 1):
        drawn.append(draw(pairs, rng))
        may_alarm = count >= PAIRS_TO_REGRESS
        verdicts = {
            decide(
                trimmed_mean(row), threshold, alpha_at(count, own), may_alarm=may_alarm, slack=slack
            ).verdict
            for row, own, slack in zip(zip(*drawn, strict=True), alphas, recorded["slacks"], strict=True)
        }
        if "regressed" in verdicts or "inconclusive" not in verdicts:
            break
    return "regressed" in verdicts


def paired(noise, rng):
    names = workloads_of_a_build(noise)
    print(
        f"Paired: {len(names)} workloads and {sum(len(noise[name]['slacks']) for name in names)} rows a build"
    )
    for threshold in (0.05, 0.015):
        builds = BUILDS if threshold == 0.05 else BUILDS // 10  # rows in doubt run to the budget
        alpha = BUILD_ALPHA / len(names)
        failed = [any(paired_alarm(noise[n], alpha, threshold, rng) for n in names) for _ in range(builds)]
        print(f"  builds that fail at a threshold of {threshold:.1%}: {rate(failed)}")
    for count in (4, 8, 16, 32):
        estimates = [
            trimmed_mean(row)
            for _ in range(BUILDS)
            for recorded in noise.values()
            for row in zip(*(draw(recorded["pairs"], rng) for _ in range(count)), strict=True)
        ]
        shares = (
            f"{1 - 2 * alpha:.1%} hold zero in "
            f"{sum(abs(e.mean) <= e.margin(alpha) for e in estimates) / len(estimates):.2%}"
            for alpha in (0.025, 0.0005)
        )
        print(
            f"  with {count} pairs, of {len(estimates)} intervals, those of {', and those of '.join(shares)}"
        )


def stored_alarm(base, other, declared, rng):
    parents = rng.sample(sorted({sample.parent for sample in other.samples}), MOST_HEAD_RUNS)
    for runs in range(1, MOST_HEAD_RUNS + 1):
        head = replace(other, samples=tuple(s for s in other.samples if s.parent in parents[:runs]))
        found = judge("w", Rules(), base, head, StoredTest(base.samples, head.samples), declared=declared)
        if not wants_another_run(found, runs):
            break
    return found.comparison.verdict == "regressed"


def stored(folder, names, rng):
    """All workloads of a build come from the same two days, as they would."""
    days = [
        {name: load_baseline(done.parent / "baselines", name).reference.evidence for name in CHOSEN_OPS}
        for done in sorted(folder.glob("baseline-*/complete"))
    ]
    draws = math.ceil(len(names) / len(CHOSEN_OPS))
    outcomes = [
        {n: [stored_alarm(old[n], new[n], len(names), rng) for _ in range(draws)] for n in CHOSEN_OPS}
        for old in days
        for new in days
        if old is not new
    ]
    builds = (rng.choice(outcomes) for _ in range(BUILDS))
    failed = [any(rng.choice(build[name]) for name in names) for build in builds]
    print(f"Stored, from {len(outcomes)} pairs of baselines: builds that fail: {rate(failed)}")


def main(folder):
    path = folder / "noise.json"
    if not path.exists():
        path.write_text(json.dumps(record(folder)))
    noise = json.loads(path.read_text())
    paired(noise, random.Random(0))
    stored(folder, workloads_of_a_build(noise), random.Random(0))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
