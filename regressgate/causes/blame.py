"""The touched line that is nearest to the lines that issue some calls."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from regressgate.causes.edits import Change, Edit, Statement
from regressgate.model.located import Frame

# Distances. The calls come from the touched statement, or from its block; it sets a name that they
# depend on, in up to three steps; it is in their function; the change touched nothing else.
ISSUES, ENCLOSES, FEEDS, BESIDE, ONLY = 0.0, 1.0, 2.0, 5.0, 9.0
_STEPS = 3
_MOST_EDITS = 400


@dataclass(frozen=True)
class Blame:
    edit: Edit
    distance: float


class Blamer:
    def __init__(self, change: Change, files: Iterable[str]) -> None:
        """Names are followed through `files` and through the touched files."""
        self._change = change
        files = set(files)
        self._edits = sorted(change.edits, key=lambda edit: edit.file not in files)[:_MOST_EDITS]
        self._readers: defaultdict[str, list[Statement]] = defaultdict(list)
        for file in files | {edit.file for edit in self._edits} if self._edits else ():
            for statement in change.source(file).statements:
                for name in statement.reads if not statement.function else ():
                    self._readers[name].append(statement)
        self._reaches = {edit: self._reach(edit) for edit in self._edits}
        self._known: dict[tuple[Frame, ...], Blame | None] = {}

    def blame(self, stack: tuple[Frame, ...]) -> Blame | None:
        if stack not in self._known:
            self._known[stack] = self._blame(stack)
        return self._known[stack]

    def _blame(self, stack: Sequence[Frame]) -> Blame | None:
        for frame in stack:
            statement = self._change.source(frame.file).statement_at(frame.line)
            for line in (frame.line, *(statement.lines if statement else ())):
                if edit := self._change.touched((frame.file, line)):
                    return Blame(edit, ISSUES)
        found = [
            Blame(edit, distance + depth / 100)  # of two as near, the one by the inner frame
            for edit in self._edits
            for depth, frame in enumerate(stack)
            if (distance := self._distance(edit, frame)) is not None
        ]
        if not found and len({edit.hunk for edit in self._change.edits}) == 1:
            return Blame(self._edits[0], ONLY)
        return min(found, key=lambda blame: blame.distance, default=None)

    def _distance(self, edit: Edit, frame: Frame) -> float | None:
        source = self._change.source(frame.file)
        function = source.function_at(frame.line)
        is_beside = edit.file == frame.file and function is not None and edit.line in function.block
        header = source.statement_at(edit.line) if is_beside and not edit.removal else None
        if header and not header.function and frame.line in header.block:
            return ENCLOSES
        statement, reach = source.statement_at(frame.line), self._reaches[edit]
        if steps := [reach[name] for name in (statement.reads if statement else ()) if name in reach]:
            return FEEDS + min(steps)
        return BESIDE + min(abs(edit.line - frame.line), 99) / 1e4 if is_beside else None

    def _reach(self, edit: Edit) -> dict[str, int]:
        """The names that depend on an edit, with the number of assignments between."""
        reach = dict.fromkeys(edit.writes, 0)
        for step in range(1, _STEPS):
            readers = [statement for name in reach for statement in self._readers.get(name, ())]
            reach = {name: step for statement in readers for name in statement.writes} | reach
        return reach
