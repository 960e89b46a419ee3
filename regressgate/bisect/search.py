"""The search for the first slow commit, given a history and a way to try commits whose answers may be wrong.

It follows the main line first and enters a merged branch only when its merge is to blame. So a commit is
always compared with an ancestor, and never with code that has gained or lost time elsewhere.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

Parents = Mapping[str, Sequence[str]]
"""Each commit of good..bad, with its parents."""

SHARE_OF_A_COMMIT = 1 / 3  # of the whole slowdown, for one commit to be named
SHARE_OF_A_SPREAD = 3 / 4  # for a range to be named where no commit has that much
_ATTEMPTS = 3


class Trials(Protocol):
    """Each answer is None when a commit does not run."""

    def is_slow(self, start: str, commit: str, *, careful: bool) -> bool | None:
        """Whether, against `start`, the commit has more than half of the slowdown."""

    def confirms(self, before: str, after: str, share: float) -> bool | None:
        """Whether `after` is surely slower than `before`, by at least that share of the slowdown."""


@dataclass(frozen=True)
class Culprit:
    """`suspects[-1]` is confirmed to be slower than `before`."""

    before: str
    suspects: tuple[str, ...]  # the oldest first; one when the answer is a commit, more for a range
    spread: bool = False  # a range because no commit in it is slower by itself, not because some do not run
    merges: tuple[str, ...] = ()  # that brought it to the main line, the outermost first


def first_slow(parents: Parents, good: str, bad: str, trials: Trials) -> Culprit:
    """`bad` descends from `good`, and is known to be slower."""
    return _follow(parents, main_line(parents, good, bad), trials)


def main_line(parents: Parents, good: str, bad: str) -> list[str]:
    """From good to bad, by first parents wherever they lead to good."""
    children: dict[str, list[str]] = {}
    for commit, its_parents in parents.items():
        for parent in its_parents:
            children.setdefault(parent, []).append(commit)
    descendants = _reachable(children, good)
    line = [bad]
    while line[-1] != good:
        line.append(next(parent for parent in parents[line[-1]] if parent in descendants))
    return line[::-1]


def _follow(parents: Parents, line: Sequence[str], trials: Trials) -> Culprit:
    culprit = _search(line, trials)
    if len(culprit.suspects) > 1:
        return culprit
    [merge] = culprit.suspects
    known = _reachable(parents, culprit.before)
    for tip in parents[merge]:
        branch = [tip]
        while branch[-1] not in known and parents.get(branch[-1]):
            branch.append(parents[branch[-1]][0])
        if len(branch) > 1 and trials.confirms(branch[-1], tip, SHARE_OF_A_COMMIT):
            inner = _follow(parents, branch[::-1], trials)
            return replace(inner, merges=(merge, *inner.merges))
    return culprit


def _reachable(links: Mapping[str, Sequence[str]], start: str) -> set[str]:
    seen, waiting = {start}, [start]
    while waiting:
        new = set(links.get(waiting.pop(), ())) - seen
        seen |= new
        waiting += new
    return seen


def _search(line: Sequence[str], trials: Trials) -> Culprit:
    """A wrong answer ends up as one of the two bounds, where the confirmation fails and it is asked again."""
    last = len(line) - 1
    ends: dict[int, bool | None] = {0: False, last: True}
    answers = dict(ends)
    refused: list[tuple[int, int]] = []
    while len(refused) < _ATTEMPTS and len(refused) == len(set(refused)):
        low, high = _narrow(line, answers, trials, careful=bool(refused))
        if (low, high) == (0, last) or trials.confirms(line[low], line[high], SHARE_OF_A_COMMIT):
            return Culprit(line[low], tuple(line[low + 1 : high + 1]))
        refused.append((low, high))
        answers = {at: answer for at, answer in answers.items() if at not in (low, high)} | ends
    reach = 1
    while True:
        low, high, reach = max(low - reach, 0), min(high + reach, last), reach * 2
        if (low, high) == (0, last) or trials.confirms(line[low], line[high], SHARE_OF_A_SPREAD):
            return Culprit(line[low], tuple(line[low + 1 : high + 1]), spread=True)


def _narrow(
    line: Sequence[str], answers: dict[int, bool | None], trials: Trials, *, careful: bool
) -> tuple[int, int]:
    """The last fast place and the first slow one, with only commits that do not run between them."""
    while True:
        high = min(at for at, answer in answers.items() if answer)
        low = max(at for at, answer in answers.items() if answer is False and at < high)
        tried = [at for at in answers if low <= at <= high]
        untried = [at for at in range(low + 1, high) if at not in answers]
        if not untried:
            return low, high
        # The middle of the widest gap: next to a commit that does not run is most likely another.
        chosen = max(untried, key=lambda at: min(abs(at - other) for other in tried))
        answers[chosen] = trials.is_slow(line[0], line[chosen], careful=careful)
