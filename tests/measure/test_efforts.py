from dataclasses import replace
from pathlib import Path

from regressgate.config.project import find_project
from regressgate.measure.efforts import HashSeeds, LongRuns
from regressgate.measure.passes import Pace
from regressgate.measure.processes import Side, Workers
from regressgate.model.workload import Workload

WORKLOAD = Workload(id="w", kind="python", profiler="none")
STEADY, LATE = [2e6] * 100, [8e6] * 60 + [2e6] * 40


def seeds_of(workload, start_s, wanted=(), pairs=12):
    side = Side(workload, find_project(Path(__file__).parent), Path())
    with Workers() as workers:
        seeds = HashSeeds(workers, [side, side])
        seeds.start_s = start_s
        return [(seeds.advance(renews=seeds.is_due(wanted, pair_s=1)), seeds.label)[1] for _ in range(pairs)]


def test_a_slow_fork_server_is_renewed_only_for_a_change_and_then_ever_more_rarely():
    assert seeds_of(WORKLOAD, 0.2) == list(range(12))
    assert seeds_of(WORKLOAD, 3) == [0] * 12
    assert seeds_of(WORKLOAD, 3, {"hash seed"}) == [0, 1, 2, 3, 3, 4, 4, 5, 5, 5, 6, 6]
    assert seeds_of(replace(WORKLOAD, env={"PYTHONHASHSEED": "1"}), 0.2) == [None] * 12


def paces(*runs):
    long_runs, found = LongRuns(WORKLOAD, None), []
    for run in (*runs, None):
        pace = long_runs.paced(Pace(1, 1, 5), ())
        found.append((pace.long_run, pace.settling))
        if run:
            long_runs.learn([run, run])
    return found


def test_a_late_settling_holds_only_once_a_second_long_run_shows_it():
    assert paces(STEADY) == [(100, 0), (0, 0)]
    assert paces(LATE, LATE) == [(100, 0), (100, 64), (0, 64)]
    assert paces(LATE, [8e6] * 80 + [2e6] * 20)[-1] == (0, 0)
    assert paces(LATE, STEADY) == [(100, 0), (100, 64), (0, 0)]
