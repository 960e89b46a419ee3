"""The search, on plain data: each commit has a slowness, and a trial reads it."""

import random
from dataclasses import dataclass, field

import pytest

from regressgate.bisect.search import Culprit, first_slow


@dataclass
class Table:
    """A commit's slowness is a share of the whole slowdown; None where it does not run."""

    slowness: dict
    lies: set = field(default_factory=set)  # commits whose first, quick trial comes out wrong
    tried: list = field(default_factory=list)
    confirmed: list = field(default_factory=list)

    def is_slow(self, start, commit, *, careful):
        self.tried.append(commit)
        if self.slowness[commit] is None:
            return None
        return (self.slowness[commit] - self.slowness[start] > 0.5) != (commit in self.lies and not careful)

    def confirms(self, before, after, share):
        if None in (self.slowness[before], self.slowness[after]):
            return None
        self.confirmed.append((before, after))
        return self.slowness[after] - self.slowness[before] >= share


def search(slowness, **faults):
    """In a straight history, whose commits are numbers."""
    table = Table(dict(enumerate(slowness)), **faults)
    parents = {at: [at - 1] for at in range(1, len(slowness))}
    return first_slow(parents, 0, len(slowness) - 1, table), table


def from_on(culprit, commits=32):
    return [int(at >= culprit) for at in range(commits + 1)]


@pytest.mark.parametrize("culprit", range(1, 33))
def test_any_of_32_commits_is_found_in_five_trials_and_confirmed_against_its_parent(culprit):
    found, table = search(from_on(culprit))
    assert found == Culprit(culprit - 1, (culprit,))
    assert (len(table.tried), table.confirmed) == (5, [(culprit - 1, culprit)])


def test_a_single_commit_needs_no_trial():
    found, table = search([0, 1])
    assert (found, table.tried) == (Culprit(0, (1,)), [])


def test_any_one_wrong_answer_is_put_right():
    for culprit in range(1, 33):
        for lie in search(from_on(culprit))[1].tried:
            assert search(from_on(culprit), lies={lie})[0] == Culprit(culprit - 1, (culprit,))


def test_however_many_answers_are_wrong_the_suspects_hold_the_culprit():
    rng = random.Random(0)
    for _ in range(200):
        culprit = rng.randint(1, 32)
        slowness = [
            None if 0 < at < 32 and rng.random() < 0.2 else s for at, s in enumerate(from_on(culprit))
        ]
        assert culprit in search(slowness, lies=set(rng.sample(range(1, 32), 12)))[0].suspects


def test_a_broken_stretch_away_from_the_culprit_is_stepped_over():
    found, table = search([None if 10 <= at <= 22 else slow for at, slow in enumerate(from_on(28))])
    assert found == Culprit(27, (28,))
    assert len(table.tried) <= 7


def test_commits_that_do_not_run_next_to_the_culprit_make_a_range():
    assert search([0, 0, 0, None, None, 1, 1])[0] == Culprit(2, (3, 4, 5))


def test_a_slowdown_spread_over_many_commits_is_a_range_that_holds_most_of_it():
    found, _ = search([min(max(at - 20, 0) / 8, 1) for at in range(65)])
    assert found.spread
    assert set(range(22, 28)) <= set(found.suspects) < set(range(16, 34))


# good - a - b ----- merge - bad
#   \              /
#    x ---- y --- z
MERGED = {"a": ["good"], "b": ["a"], "x": ["good"], "y": ["x"], "z": ["y"]}
MERGED |= {"merge": ["b", "z"], "bad": ["merge"]}


def in_graph(parents, slow, **others):
    commits = {*parents, *(parent for each in parents.values() for parent in each)}
    slowness = {commit: int(commit in {*slow.split(), "bad"}) for commit in commits}
    return first_slow(parents, "good", "bad", Table(slowness | others))


@pytest.mark.parametrize(
    ("slow", "culprit"),
    [
        ("b merge", Culprit("a", ("b",))),
        ("y z merge", Culprit("x", ("y",), merges=("merge",))),
        ("x y z merge", Culprit("good", ("x",), merges=("merge",))),
        ("merge", Culprit("b", ("merge",))),
    ],
)
def test_the_culprit_is_found_on_the_main_line_in_a_branch_or_as_the_merge_itself(slow, culprit):
    assert in_graph(MERGED, slow) == culprit


def test_a_branch_that_is_slow_only_because_it_is_old_is_not_blamed():
    assert in_graph(MERGED | {"x": ["old"]}, "old x y z merge") == Culprit("b", ("merge",))


def test_a_branch_that_does_not_run_leaves_the_blame_on_its_merge():
    assert in_graph(MERGED, "merge", z=None) == Culprit("b", ("merge",))


def test_merges_within_merges_and_of_three_parents_are_entered():
    parents = MERGED | {"p": ["x"], "z": ["y", "p"], "q": ["a"], "merge": ["b", "q", "z"]}
    assert in_graph(parents, "p z merge") == Culprit("x", ("p",), merges=("merge", "z"))


def test_good_may_lie_behind_a_second_parent():
    parents = {"a": ["good"], "x": ["old"], "merge": ["x", "a"], "bad": ["merge"]}
    assert in_graph(parents, "x merge") == Culprit("old", ("x",), merges=("merge",))
