"""The lines that a change touched, and the one nearest to some calls. A shifted line is no change."""

import ast
import contextlib
import io
import re
import tokenize
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property

from regressgate.model.located import Frame

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")

Line = tuple[str, int]  # a file and a number

_MOST_PAIRINGS = 2500  # of old and new lines in one hunk that are tried for likeness

# Distances. The calls come from the touched statement, or from its block; it sets a name that they
# depend on, in up to three steps; it is in their function; the change touched nothing else.
ISSUES, ENCLOSES, FEEDS, BESIDE, ONLY = 0.0, 1.0, 2.0, 5.0, 9.0
_STEPS = 3
_MOST_EDITS = 400


@dataclass(frozen=True)
class Statement:
    """For a compound statement, only its header counts, decorators included."""

    lines: range
    block: range  # with its body
    reads: frozenset[str]
    writes: frozenset[str]
    function: str | None = None  # its dotted name, if it defines one


class Outline:
    """A file that does not parse has lines and no outline."""

    def __init__(self, file: str, text: str) -> None:
        self.file = file
        self.text = text
        self._lines = re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff"))

    @cached_property
    def code(self) -> dict[int, str]:
        """By line number. Indentation, comments, docstrings and empty lines are left out."""
        lines = dict(enumerate(self._lines, 1))
        with contextlib.suppress(tokenize.TokenError, SyntaxError):
            for token in tokenize.generate_tokens(io.StringIO("\n".join(self._lines)).readline):
                if token.type == tokenize.COMMENT:
                    lines[token.start[0]] = lines[token.start[0]][: token.start[1]]
        for node in ast.walk(self._tree):
            if isinstance(node, ast.Expr) and isinstance(getattr(node.value, "value", None), str):
                lines |= dict.fromkeys(range(node.lineno, (node.end_lineno or 0) + 1), "")
        return {number: line.strip() for number, line in lines.items() if line.strip()}

    @cached_property
    def statements(self) -> tuple[Statement, ...]:
        """Outer ones first."""
        return tuple(self._outline(self._tree, ""))

    def indent(self, line: int) -> int:
        return len(self._lines[line - 1]) - len(self._lines[line - 1].lstrip())

    def statement_at(self, line: int) -> Statement | None:
        return self._by_line.get(line)

    def function_at(self, line: int) -> Statement | None:
        """The innermost one."""
        return self._functions.get(line)

    @cached_property
    def _by_line(self) -> dict[int, Statement]:
        return {line: each for each in self.statements for line in each.lines}

    @cached_property
    def _functions(self) -> dict[int, Statement]:
        return {line: each for each in self.statements if each.function for line in each.block}

    @cached_property
    def _tree(self) -> ast.AST:
        with warnings.catch_warnings(), contextlib.suppress(SyntaxError, ValueError, RecursionError):
            warnings.simplefilter("ignore")  # of the user's escapes, which their own import has shown
            return ast.parse("\n".join(self._lines))
        return ast.Module([], [])

    def _outline(self, parent: ast.AST, scope: str) -> Iterator[Statement]:
        for node in (node for block in _BLOCKS for node in getattr(parent, block, ())):
            inner = f"{scope}.{node.name}".lstrip(".") if isinstance(node, _DEFINITIONS) else scope
            if isinstance(node, ast.stmt):
                yield self._statement(node, inner)
            yield from self._outline(node, inner)

    def _statement(self, node: ast.stmt, scope: str) -> Statement:
        first = min([node.lineno, *(each.lineno for each in getattr(node, "decorator_list", ()))])
        end = (node.end_lineno or first) + 1
        body = [each for block in _BLOCKS for each in getattr(node, block, ())]
        header_end = max(getattr(body[0], "lineno", 0), node.lineno + 1) if body else end
        parts = [part for sub in ast.iter_child_nodes(node) if sub not in body for part in ast.walk(sub)]
        reads, writes = _names(node, parts)

        def scoped(names: set[str]) -> frozenset[str]:
            """Every function has an `x` of its own. Longer names tend to be passed on unchanged."""
            return frozenset(n if len(n) > 2 else f"{self.file} {scope} {n}" for n in names - {"self", "cls"})

        is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        lines, block = range(first, header_end), range(first, end)
        return Statement(lines, block, scoped(reads), scoped(writes), scope if is_function else None)


def _names(node: ast.stmt, parts: list[ast.AST]) -> tuple[set[str], set[str]]:
    reads: set[str] = set()
    writes = {node.name} if isinstance(node, _DEFINITIONS) else set()
    for part in parts:
        if isinstance(part, ast.Name | ast.Attribute):
            name = part.id if isinstance(part, ast.Name) else f".{part.attr}"
            (writes if isinstance(part.ctx, ast.Store) else reads).add(
                name.lstrip(".") if len(name) > 3 else name.replace(".", "self.")
            )
        elif isinstance(part, ast.arg):
            writes.add(part.arg)
        elif isinstance(part, ast.alias):
            writes.add(part.asname or part.name)
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):  # `model.double()` changes `model`
        owner = getattr(node.value.func, "value", None)
        writes |= {name for name in (getattr(owner, "id", None), getattr(owner, "attr", None)) if name}
    return reads, writes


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
        self.sources = {file: Outline(file, text) for file, text in head.items()}
        self._old = {file: Outline(file, text) for file, text in (base or {}).items()}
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

    def source(self, file: str) -> Outline:
        return self.sources.get(file) or Outline(file, "")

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


def _writes(source: Outline, line: int) -> frozenset[str]:
    statement = source.statement_at(line)
    return statement.writes if statement else frozenset()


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
