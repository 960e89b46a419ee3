"""What in a test module is the benchmark, as opposed to the code that it times. Nothing is imported.

The benchmark is the test with all that it uses of its module and conftests: imports, constants, fixtures and
helpers. Their classes are timed code, and so is a function handed to `benchmark`, or called by what is.
"""

import ast
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, TypeGuard

from regressgate.config.project import Project

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def edited_benchmark(base: Path, head: Path, test_id: str) -> tuple[str, str] | None:
    """Base's source and head's, if the two modules define the test and differ in its benchmark."""
    if not (base.is_file() and head.is_file()):
        return None
    depth = len(Path(test_id.partition("::")[0]).parts)
    files = [[folder / "conftest.py" for folder in reversed(file.parents[:depth])] for file in (base, head)]
    if list(map(_content, (base, *files[0]))) == list(map(_content, (head, *files[1]))):
        return None
    plain = benchmark_source(base, test_id), benchmark_source(head, test_id)
    whole = benchmark_source(base, test_id, files[0]), benchmark_source(head, test_id, files[1])
    # Conftests stay as they are unless the edit is in a part that the test uses.
    from_conftests = [
        {*(both or "").splitlines()} - {*(own or "").splitlines()}
        for both, own in zip(whole, plain, strict=True)
    ]
    old, new = plain if from_conftests[0] == from_conftests[1] else whole
    return (old, new) if old and new and old != new else None


def _content(file: Path) -> bytes | None:
    return file.read_bytes() if file.is_file() else None


def benchmark_source(file: Path, test_id: str, conftests: Sequence[Path] = ()) -> str | None:
    """Statements that define the test when run in a module. None unless the file itself defines it."""
    statements = _statements(file)
    path = test_id.partition("[")[0].split("::")[1:]
    test = next((each for each in statements if path and path[0] in _bound(each)), None)
    if not isinstance(test, _Definition):
        return None
    if isinstance(test, ast.ClassDef):  # its other tests are other benchmarks
        test.body = [each for each in test.body if not _is_other_test(each, path)] or [ast.Pass()]
    statements = [_Plain().visit(each) for each in (*chain(*map(_statements, conftests)), *statements)]
    own = [test, *filter(_applies_to_every_test, statements)]
    timed = _timed_names(_reachable(own, statements))
    timed |= {each.name for each in statements if isinstance(each, ast.ClassDef)}
    usable = [each for each in statements if not (_is_helper(each) and timed & _bound(each))]
    used = _reachable(own, usable)
    names = _read(used)
    for each in used:
        if isinstance(each, ast.Import | ast.ImportFrom):  # the others may be for other tests
            each.names = [alias for alias in each.names if _imported_as(alias) in names]
    futures = [each for each in statements if getattr(each, "module", None) == "__future__"]
    return "\n".join(map(ast.unparse, (*futures, *(s for s in statements if s in used and s not in futures))))


def factory_files(factory: str, project: Project) -> list[Path]:
    """Where its module may lie, in the order of the import path."""
    module = factory.partition(":")[0]
    return [folder / f"{module.replace('.', '/')}.py" for folder in project.import_paths]


def factory_source(factory: str, project: Project) -> str | None:
    file = next(filter(Path.is_file, factory_files(factory, project)), None)
    return function_source(file, factory.partition(":")[2]) if file else None


def function_source(file: Path, name: str) -> str | None:
    """A top-level function without its comments, docstring and layout."""
    found = next((each for each in _statements(file) if _is_helper(each) and name in _bound(each)), None)
    return None if found is None else ast.unparse(_Plain().visit(found))


def _statements(file: Path) -> list[ast.stmt]:
    try:
        return ast.parse(file.read_bytes()).body
    except (OSError, SyntaxError, ValueError, RecursionError):  # the worker will say what is wrong
        return []


def _bound(statement: ast.stmt) -> set[str]:
    if isinstance(statement, _Definition):
        return {statement.name}
    nodes = list(ast.walk(statement))
    imported = {_imported_as(node) for node in nodes if isinstance(node, ast.alias)}
    return imported | {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}


def _imported_as(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _read(nodes: Iterable[ast.AST]) -> set[str]:
    """A parameter counts too, since it may name a fixture."""
    parts = [part for node in nodes for part in ast.walk(node)]
    return {p.id for p in parts if isinstance(p, ast.Name)} | {p.arg for p in parts if isinstance(p, ast.arg)}


def _reachable(start: list[ast.stmt], statements: list[ast.stmt]) -> list[ast.stmt]:
    found, bound = list(start), {each: _affected(each) for each in statements}
    for statement in found:
        names = _read([statement])
        found += [each for each in statements if bound[each] & names and each not in found]
    return found


def _affected(statement: ast.stmt) -> set[str]:
    """The names that it binds, or may change as `DATA.append(1)` and `random.seed(0)` do."""
    if isinstance(statement, _Definition):
        return {statement.name}
    changed = (node.value for node in ast.walk(statement) if _changes_an_object(node))
    return _bound(statement) | _read(changed)


def _changes_an_object(node: ast.AST) -> TypeGuard[ast.Expr | ast.Attribute | ast.Subscript]:
    is_stored = isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store)
    return is_stored or isinstance(node, ast.Expr)


def _timed_names(statements: list[ast.stmt]) -> set[str]:
    """Those in what `benchmark` is given, and in the variables, fixtures and inner functions behind it."""
    nodes = [node for statement in statements for node in ast.walk(statement) if isinstance(node, ast.stmt)]
    makers = [node for node in nodes if isinstance(node, ast.Assign | _Definition)]
    makers = [node for node in makers if not (node in statements and _is_helper(node))]
    timed: list[ast.AST] = [*_targets(part for statement in statements for part in ast.walk(statement))]
    timed += [node for node in makers if isinstance(node, _Definition) and "benchmark" in _decorators(node)]
    for node in timed:
        called = [part.func for part in ast.walk(node) if isinstance(part, ast.Call)]
        names = _read([node] if isinstance(node, ast.Name | ast.Attribute) else called)
        timed += [maker for maker in makers if _bound(maker) & names and maker not in timed]
    return _read(timed)


def _targets(nodes: Iterable[ast.AST]) -> Iterator[ast.expr]:
    for node in nodes:
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("benchmark", "benchmark.pedantic"):
            yield from (*node.args[:1], *(word.value for word in node.keywords if word.arg == "target"))


def _is_helper(statement: ast.stmt) -> bool:
    return isinstance(statement, _Definition) and "fixture" not in _decorators(statement)


def _applies_to_every_test(statement: ast.stmt) -> bool:
    if isinstance(statement, _Definition):
        return "autouse=True" in _decorators(statement)
    return "pytestmark" in _bound(statement) and "regressgate" not in ast.unparse(statement)


def _decorators(definition: _Definition) -> str:
    return " ".join(map(ast.unparse, definition.decorator_list))


def _is_other_test(statement: ast.stmt, path: list[str]) -> bool:
    is_test = isinstance(statement, _Definition) and statement.name.lower().startswith("test")
    return is_test and _bound(statement).isdisjoint(path)


class _Plain(ast.NodeTransformer):
    """Drops what does not change a benchmark: docstrings and the gate's marker."""

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, _Definition):
            node.body = node.body[ast.get_docstring(node) is not None :] or [ast.Pass()]
            node.decorator_list = [d for d in node.decorator_list if "mark.regressgate" not in ast.unparse(d)]
        return self.generic_visit(node)
