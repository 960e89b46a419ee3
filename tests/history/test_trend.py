"""Steps and creep, on seeded noise and on noise that was recorded from real pairs."""

import json
import random
from dataclasses import replace

import pytest

from benchmarks.history import NOISE, marks_of, replay
from regressgate.history.model import Reading
from regressgate.history.timelines import commit_order, timelines
from tests.history.histories import OPS, commit_id, history, marks, step


@pytest.mark.parametrize("row", [0, 1, 2])
def test_a_ten_percent_step_is_found_in_recorded_noise(row):
    noise = json.loads(NOISE.read_text())
    name = ["Total", *(name for _, name in noise["ops"])][row]
    found = marks_of(replay(noise, random.Random(row), 20, row, step(12)))
    assert [(mark.kind, mark.commit) for each, mark in found if each == name] == [("step", commit_id(12))]


@pytest.mark.parametrize("seed", range(2))
def test_recorded_noise_alone_gets_no_mark(seed):
    assert marks_of(replay(json.loads(NOISE.read_text()), random.Random(seed), 20, 0, lambda _: 1.0)) == []


@pytest.mark.parametrize("at", [1, 2, 30, 60])
def test_a_paired_step_is_placed_and_sized_even_at_either_end(at):
    found = marks(history({"aten::gelu": step(at)}, seed=at))
    [mark] = found.pop("aten::gelu")
    assert (mark.kind, mark.evidence) == ("step", "paired")
    assert (mark.after, mark.commit) == (commit_id(at - 1), commit_id(at))
    assert mark.change == pytest.approx(0.1, abs=0.025)
    assert found == {}


@pytest.mark.parametrize("base", [lambda commit: commit - 1, None], ids=["paired", "stored"])
def test_false_marks_are_rare(base):
    assert sum(bool(marks(history(seed=seed, base=base))) for seed in range(60)) <= 2


def test_a_step_that_passed_the_gate_is_mostly_found_since_the_times_stay_up():
    found = [
        marks(history({"aten::gelu": step(30, 1.04)}, seed=seed)).get("aten::gelu") for seed in range(20)
    ]
    assert sum(bool(each) and each[0].commit == commit_id(30) for each in found) >= 14


def test_a_slowdown_and_its_revert_are_two_steps():
    found = marks(history({"aten::bmm": lambda commit: 1.2 if commit == 20 else 1.0}))["aten::bmm"]
    assert [(mark.commit, mark.change > 0) for mark in found] == [
        (commit_id(20), True),
        (commit_id(21), False),
    ]


@pytest.mark.parametrize("machine", [step(30, 1.5), lambda commit: 2 ** (commit / 60)], ids=["step", "slope"])
def test_a_machine_that_got_slower_is_not_blamed_on_paired_commits(machine):
    assert marks(history(machine=machine)) == {}


def test_without_pairs_a_slower_machine_marks_only_the_total_and_says_what_it_may_be():
    found = marks(history(machine=step(30, 1.5), base=None))
    assert {row: [mark.evidence for mark in each] for row, each in found.items()} == {"Total": ["unpaired"]}


def test_without_pairs_a_step_is_found_against_the_other_ops():
    [mark] = marks(history({"aten::gelu": step(30, 1.15)}, base=None))["aten::gelu"]
    assert (mark.kind, mark.commit, mark.evidence) == ("step", commit_id(30), "unpaired")


def test_an_op_is_not_blamed_because_the_others_got_faster():
    faster = {op: step(30, 0.6) for op in OPS if op != "aten::gelu"}
    assert "aten::gelu" not in marks(history(faster, base=None))


@pytest.mark.parametrize("base", [lambda commit: commit - 1, None], ids=["paired", "stored"])
def test_creep_that_no_single_commit_shows_is_marked_as_creep(base):
    [mark] = marks(history({"aten::gelu": lambda commit: 1.005**commit}, base=base))["aten::gelu"]
    assert (mark.kind, mark.commit) == ("creep", commit_id(60))
    assert mark.change == pytest.approx(1.005**59 - 1, abs=0.06)


def test_against_a_fixed_base_one_step_is_not_marked_at_every_later_commit():
    [mark] = marks(history({"aten::gelu": step(30)}, base=lambda _: 0, machine=step(10, 2)))["aten::gelu"]
    assert (mark.after, mark.commit, mark.evidence) == (commit_id(29), commit_id(30), "paired")


def test_moving_the_fixed_base_is_no_step():
    assert marks(history(base=lambda commit: 0 if commit < 30 else -1, machine=step(30, 2))) == {}


def test_each_hardware_has_its_own_timeline_and_the_step_is_paired_where_it_was_measured():
    runs = history({"aten::gelu": step(31, 1.2)}, machine=lambda commit: 1 + commit % 2)
    runs = [replace(run, machine="cpu B") if at % 2 else run for at, run in enumerate(runs)]
    found = {
        timeline.machine: [
            (mark.after, mark.commit, mark.evidence)
            for series in timeline.series
            for mark in series.trend.marks
            if series.name != "Total"
        ]
        for timeline in timelines(runs)
    }
    assert found == {
        "cpu A": [(commit_id(30), commit_id(31), "paired")],
        "cpu B": [(commit_id(30), commit_id(32), "unpaired")],
    }


@pytest.mark.parametrize("at", [0, 4, 9])
def test_a_run_that_gives_an_ops_work_instead_of_its_time_is_a_step(at):
    runs = history({"aten::add": step(at + 1, 3)}, commits=10)
    [workload] = runs[at].workloads
    grown = Reading(kind="op", name="aten::add", domain="cpu", change=2.0, metric="calls")
    runs[at] = replace(runs[at], workloads=(replace(workload, readings=(*workload.readings[:-1], grown)),))
    [mark] = marks(runs)["aten::add"]
    assert (mark.commit, mark.evidence, mark.change) == (commit_id(at + 1), "work", pytest.approx(2))


@pytest.mark.parametrize("commits", [1, 2, 5])
@pytest.mark.parametrize("base", [lambda commit: commit - 1, None], ids=["paired", "stored"])
def test_a_young_history_is_shown_unmarked(commits, base):
    [timeline] = timelines(history(commits=commits, base=base))
    assert [(len(each.trend.level), each.trend.marks) for each in timeline.series] == [(commits, ())] * 5


def test_commits_with_one_date_that_were_recorded_out_of_order_follow_their_bases():
    runs = [replace(run, committed="2026", recorded=str(9 - at)) for at, run in enumerate(history(commits=6))]
    assert commit_order(runs) == [commit_id(number) for number in range(1, 7)]


def test_of_two_runs_of_one_commit_the_later_counts():
    [first], [again] = history(commits=1), history(commits=1, seed=1)
    [timeline] = timelines([replace(again, recorded="2027"), first])
    assert [point.time for point in timeline.series[0].points] == [again.workloads[0].readings[0].time]
