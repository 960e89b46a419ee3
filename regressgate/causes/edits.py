"""Which of head's lines the change touched, and where base's lines are now. A shifted line is no change."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher

from regressgate.causes.source import Source

Line = tuple[str, int]  # a file and a number

_MOST_PAIRINGS = 2500  # of old and new lines in one hunk that are tried for likeness


@dataclass(frozen=True)
class Edit:
    """A line of head that is new or differs, or the line next to removed ones."""

    file: str
    line: int
    code: str  # as it is now; for a removal, the first line that went
    before: str  # all that its hunk replaced
    hunk: int
    writes: frozenset[str]  # the names that it gives a value
    removal: bool = False


@dataclass(frozen=True)
class _Hunk:
    file: str
    old: list[int]
    new: list[int]
    neighbours: tuple[int | None, int | None]  # head's lines of code before and after it


class Change:
    """The difference between the files that the two sides loaded. Without base's, nothing is touched."""

    def __init__(self, base: Mapping[str, str] | None, head: Mapping[str, str]) -> None:
        self.sources = {file: Source(file, text) for file, text in head.items()}
        self._old = {file: Source(file, text) for file, text in (base or {}).items()}
        self._now: dict[Line, Line] = {}
        files = sorted({*base, *head}) if base is not None else []
        hunks = [
            hunk for file in files if (base or {}).get(file) != head.get(file) for hunk in self._diff(file)
        ]
        self._follow_moves(hunks)
        self.edits = [edit for number, hunk in enumerate(hunks) for edit in self._edits(number, hunk)]
        self._touched = {(edit.file, edit.line): edit for edit in self.edits if not edit.removal}

    def in_head(self, line: Line) -> Line:
        """Where a line of base is now. One that was rewritten is at the most similar line of its hunk."""
        return self._now.get(line, line)

    def touched(self, line: Line) -> Edit | None:
        return self._touched.get(line)

    def source(self, file: str) -> Source:
        return self.sources.get(file) or Source(file, "")

    def _diff(self, file: str) -> Iterator[_Hunk]:
        old, new = self._old[file].code if file in self._old else {}, self.source(file).code
        was, now = list(old), list(new)
        matcher = SequenceMatcher(None, list(old.values()), list(new.values()), autojunk=False)
        for tag, a, b, c, d in matcher.get_opcodes():
            if tag == "equal":
                self._now |= {(file, x): (file, y) for x, y in zip(was[a:b], now[c:d], strict=True)}
            else:
                neighbours = now[c - 1] if c else None, now[d] if d < len(now) else None
                yield _Hunk(file, was[a:b], now[c:d], neighbours)

    def _follow_moves(self, hunks: list[_Hunk]) -> None:
        """Take out of the hunks the lines that only went elsewhere, be it to another file."""
        gone: defaultdict[str, list[tuple[_Hunk, int]]] = defaultdict(list)
        for hunk in hunks:
            for line in hunk.old:
                gone[self._old[hunk.file].code[line]].append((hunk, line))
        for hunk in hunks:
            for line in list(hunk.new):
                if twins := gone[self.sources[hunk.file].code[line]]:
                    origin, old_line = twins.pop(0)
                    self._now[origin.file, old_line] = (hunk.file, line)
                    origin.old.remove(old_line)
                    hunk.new.remove(line)
        # In a renamed file, a rewritten line has its old and its new text in different hunks.
        for hunk in (hunk for hunk in hunks if hunk.old and hunk.file not in self.sources):
            files = [now[0] for was, now in self._now.items() if was[0] == hunk.file]
            heir = next((h for h in hunks if files and h.file == max(set(files), key=files.count)), None)
            if heir and heir.new:
                self._pair(hunk.file, hunk.old, heir.file, heir.new)

    def _pair(self, old_file: str, old: list[int], new_file: str, new: list[int]) -> None:
        was, now = self._old[old_file].code, self.sources[new_file].code
        for at, line in enumerate(old):
            likeness = {new[at * len(new) // len(old)]: 0.0}
            if len(old) * len(new) <= _MOST_PAIRINGS:
                likeness = {each: SequenceMatcher(None, was[line], now[each]).ratio() for each in new}
            self._now[old_file, line] = (new_file, max(likeness, key=likeness.__getitem__))

    def _edits(self, number: int, hunk: _Hunk) -> Iterator[Edit]:
        file, head, base = hunk.file, self.source(hunk.file), self._old.get(hunk.file)
        before = "\n".join(base.code[line] for line in hunk.old) if base else ""
        if hunk.old and hunk.new:
            self._pair(file, hunk.old, file, hunk.new)
        for line in hunk.new:
            yield Edit(file, line, head.code[line], before, number, _writes(head, line))
        above, below = hunk.neighbours
        if base and hunk.old and not hunk.new and (above or below):
            first = hunk.old[0]
            ended_a_block = above and (not below or head.indent(below) < base.indent(first))
            line = (above if ended_a_block else below) or 1
            self._now |= {(file, each): (file, line) for each in hunk.old}
            yield Edit(file, line, base.code[first], before, number, _writes(base, first), removal=True)


def _writes(source: Source, line: int) -> frozenset[str]:
    statement = source.statement_at(line)
    return statement.writes if statement else frozenset()
