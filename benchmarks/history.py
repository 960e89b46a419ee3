"""How often `history` finds a planted step in recorded noise, and marks one where there is none.

    python -m benchmarks.history       replays history_noise.json, which was recorded on a very busy machine
    python -m benchmarks.history FILE  replays FILE, and first records it here if it does not exist

The recording is real pairs of the `transformer` workload against itself, in order of time, so the machine's
drift is in it. A history replays it from a random place through the gate's own judging and stopping rule,
with the sides of each pair swapped at random. Histories share the recording, so they are not independent.
A step counts as found when it is marked on its own row at its own commit; unpaired, within two commits.
"""

import argparse
import hashlib
import json
import random
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path
from statistics import median

from tabulate import tabulate

from regressgate.compare.designs import PairedDesign
from regressgate.compare.findings import Judgement
from regressgate.compare.judge import judge
from regressgate.config.load import load_workloads
from regressgate.config.project import find_project
from regressgate.gate.context import open_context
from regressgate.history.model import Mark, RecordedRun
from regressgate.history.store import measured
from regressgate.history.timelines import timelines
from regressgate.measure.machine import this_machine
from regressgate.measure.sampler import Sampler
from regressgate.model.metric import TIME
from regressgate.model.report import Comparison
from regressgate.model.sample import TOTAL_TIME, Evidence, Quantity, Sample, typical
from regressgate.model.workload import Rules, Settings
from regressgate.report.comparison import to_comparison
from regressgate.stats.stopping import PairLimits, sample_pairs

NOISE = Path(__file__).with_name("history_noise.json")
_OPS = 5
_MOST_PAIRS = 90  # about what the default budget allows


def record(path: Path, pairs: int) -> None:
    """Keeps each pair's base times and its ratios, which is all that the gate takes from a pair."""
    project = find_project(Path(__file__).parent)
    workload = load_workloads(project).one("transformer")
    with open_context(project, lambda doing, done: None) as context:
        sampler = Sampler(context.workers, [context.sides.head(workload)] * 2)
        for _ in range(pairs):
            sampler.sample()
    base, head = (side.samples for side in sampler.taken)
    ops = sorted(base[0].ops, key=lambda op: -typical(base, Quantity(TIME, (op,))))[:_OPS]
    lines = []
    for old, new in zip(base, head, strict=True):
        rows = [
            (old.rounds(row), new.rounds(row)) for row in (TOTAL_TIME, *(Quantity(TIME, (op,)) for op in ops))
        ]
        times = [(median(a), median(y / x for x, y in zip(a, b, strict=True))) for a, b in rows]
        lines.append(json.dumps([[round(time), round(time * ratio)] for time, ratio in times]))
    about = json.dumps({"format": 1, "machine": str(this_machine()), "ops": ops})
    path.write_text(f'{about[:-1]}, "pairs": [\n' + ",\n".join(lines) + "\n]}\n")


Slowness = Callable[[int], float]
"""The planted row's time at a commit, against the first commit's."""


def replay(noise: dict, rng: random.Random, commits: int, row: int, slowness: Slowness) -> list[RecordedRun]:
    """Each commit paired with the one before. Row 0 is the total, which slows with every op."""
    start = rng.randrange(len(noise["pairs"]))
    pairs = (noise["pairs"][at % len(noise["pairs"])] for at in count(start))
    ops = [tuple(op) for op in noise["ops"]]

    def sample(times: list[float], commit: int) -> Sample:
        added = [time * (slowness(commit) - 1) if row in (0, at) else 0 for at, time in enumerate(times)]
        own = {(TIME, op): (time + more,) for op, time, more in zip(ops, times[1:], added[1:], strict=True)}
        return Sample({(TIME, None): (times[0] + added[row],)} | own)

    def samples(commit: int) -> Iterator[tuple[Sample, Sample]]:
        for pair in pairs:
            old, new = rng.sample(list(zip(*pair, strict=True)), 2)
            yield sample(old, commit - 1), sample(new, commit)

    runs = []
    for commit in range(1, commits + 1):
        comparison = replace(_gate(samples(commit)), base_commit=commit_id(commit - 1))
        date = f"2026-01-01T{commit // 60:02}:{commit % 60:02}:00Z"
        workloads = (measured(comparison, paired=True),)
        machine = noise["machine"]
        runs.append(
            RecordedRun(
                commit=commit_id(commit), committed=date, recorded=date, machine=machine, workloads=workloads
            )
        )
    return runs


def commit_id(number: int) -> str:
    return hashlib.sha1(str(number).encode()).hexdigest()


def _gate(samples: Iterator[tuple[Sample, Sample]]) -> Comparison:
    base, head = [], []

    def take() -> float:
        old, new = next(samples)
        base.append(old)
        head.append(new)
        return 0

    def look(is_last: bool) -> Judgement:
        design = PairedDesign(base, head, last_look=is_last)
        return judge(Rules(), Evidence(tuple(base)), Evidence(tuple(head)), design)

    return to_comparison("model", sample_pairs(take, look, PairLimits(Settings.budget, most=_MOST_PAIRS)))


def unpaired(runs: list[RecordedRun]) -> list[RecordedRun]:
    """As stored mode would have recorded them: head's times alone."""
    return [
        replace(run, workloads=tuple(replace(each, base_commit=None) for each in run.workloads))
        for run in runs
    ]


def marks_of(runs: list[RecordedRun]) -> list[tuple[str, Mark]]:
    [timeline] = timelines(runs)
    return [(series.name, mark) for series in timeline.series for mark in series.trend.marks]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--histories", type=int, default=30, help="of each sort (default: 30)")
    parser.add_argument("--commits", type=int, default=60, help="in each (default: 60)")
    parser.add_argument("--pairs", type=int, default=300, help="to record (default: 300)")
    parser.add_argument("file", type=Path, nargs="?", default=NOISE, metavar="FILE")
    args = parser.parse_args()
    if not args.file.exists():
        record(args.file, args.pairs)
    noise = json.loads(args.file.read_text())
    names = ["Total", *(name for _, name in noise["ops"])]
    hits, misses = Counter(), []
    sorts = ["nothing: any mark", "+10% step: found", "+20% creep: found"]
    for seed in range(args.histories):
        rng = random.Random(seed)
        row, step = seed % len(names), rng.randrange(6, args.commits - 4)
        shapes = [
            lambda commit: 1.0,
            lambda commit, step=step: 1.1 if commit >= step else 1.0,
            lambda commit: 1.2 ** (commit / args.commits),
        ]
        for sort, slowness in zip(sorts, shapes, strict=True):
            runs = replay(noise, rng, args.commits, row, slowness)
            for mode, history, slack in (("paired", runs, 0), ("unpaired", unpaired(runs), 2)):
                marks = marks_of(history)
                own = [mark for name, mark in marks if name == names[row] and mark.change > 0]
                hit = {
                    sorts[0]: bool(marks),
                    sorts[1]: any(m.kind == "step" and abs(m.first + 1 - step) <= slack for m in own),
                    sorts[2]: any(m.kind == "creep" for m in own),
                }[sort]
                hits[sort, mode] += hit
                if mode == "paired" and hit == (sort == sorts[0]):
                    seen = ", ".join(f"{m.kind} {m.change:+.1%} in {name}" for name, m in marks) or "no mark"
                    misses.append(f"seed {seed}, {sort.partition(':')[0]} in {names[row]}: {seen}")
    print(f"{len(noise['pairs'])} pairs recorded on {noise['machine']}; histories of {args.commits} commits")
    cells = [
        [sort, *(f"{hits[sort, m]} of {args.histories}" for m in ("paired", "unpaired"))] for sort in sorts
    ]
    print(tabulate(cells, ["planted", "paired", "unpaired"]))
    print("\n".join(["", "Misses among the paired:", *(misses or ["none"])]))


if __name__ == "__main__":
    main()
