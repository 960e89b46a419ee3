"""Nodes to typed values, as the type hints of a dataclass direct."""

import dataclasses
import functools
import math
import re
import shlex
import types
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from regressgate.config.nodes import Node, NodeError
from regressgate.config.quantities import parse_duration, parse_percent
from regressgate.model.errors import RegressgateError, suggest
from regressgate.model.fields import Between

_TUPLE: Any = tuple
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_INTEGER = re.compile(r"[-+]?(\d{1,40}(_\d+){0,9}|0x[0-9a-fA-F]{1,40})", re.ASCII)
_FLOAT = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_NOT_FINITE = re.compile(r"[-+]?\.(inf|nan)", re.IGNORECASE)

_QUOTED = re.compile(r"""'[^']*'|"(\\.|[^"\\])*"|\\.""", re.DOTALL)
_SHELL_OPERATOR = re.compile(r"[|&;<>`]+|\n|\$[({]?")


class _WrongShapeError(NodeError):
    """The value is another sort of thing altogether, so another member of a union may fit it."""

    def __init__(self, line: int, key: str, problem: str) -> None:
        super().__init__(line, f"{key} {problem}")
        self.key = key


def convert(node: Node, hint: Any, key: str) -> Any:
    """`key` is the dotted name for messages."""
    origin, args = get_origin(hint), get_args(hint)
    if hint is Any:
        return _untyped(node, key)
    if origin is Annotated:
        return _annotated(node, args[0], args[1], key)
    if origin in (Union, types.UnionType):
        return _union(node, args, key)
    if origin is Literal:
        return _choice(node, args, key)
    if origin is tuple:
        return _sequence(node, args, key)
    if origin in (Mapping, dict):
        return {name: convert(item, args[1], f"{key}.{name}") for name, item in _mapping(node, key).items()}
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return hint(**convert_fields(node, hint, key))
    return _scalar(node, hint, key)


def convert_fields(node: Node, kind: type, key: str, *, partial: bool = False) -> dict[str, Any]:
    """The arguments for a dataclass. With `partial`, required ones may be missing."""
    hints = field_hints(kind)
    prefix = f"{key}." if key else ""
    values = {}
    for name, item in _mapping(node, key, f"a mapping with keys from ({', '.join(hints)})").items():
        if name not in hints:
            raise NodeError(item.line, f"unknown key '{prefix}{name}'. {suggest(name, hints)}")
        values[name] = convert(item, hints[name], prefix + name)
    for field in dataclasses.fields(kind):
        required = field.default is field.default_factory is dataclasses.MISSING
        if required and not partial and field.name not in values:
            raise NodeError(node.line, f"'{prefix}{field.name}' is missing. Add it.")
    return values


@functools.cache
def field_hints(kind: type) -> dict[str, Any]:
    hints = typing.get_type_hints(kind, include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind) if field.init}


def _wrong(node: Node, key: str, wanted: str) -> NodeError:
    found = "a list" if isinstance(node.value, tuple) else "a mapping"
    if isinstance(node.value, str):
        found = "empty" if node.is_null else f"'{node.value}'"
    return _WrongShapeError(node.line, key, f"must be {wanted}, but it is {found}.")


def _mapping(node: Node, key: str, wanted: str = "a mapping of `key: value`") -> Mapping[str, Node]:
    if not node.is_null and not isinstance(node.value, Mapping):
        raise _wrong(node, key, wanted)
    return node.entries(key)


def _number(text: str) -> int | float | None:
    if _INTEGER.fullmatch(text):
        return int(text, 16 if "x" in text else 10)
    if _NOT_FINITE.fullmatch(text):
        return float(text.replace(".", ""))
    return float(text) if _FLOAT.fullmatch(text) else None


def _untyped(node: Node, key: str) -> Any:
    if isinstance(node.value, tuple):
        return [_untyped(item, key) for item in node.value]
    if not isinstance(node.value, str):
        return {name: _untyped(item, f"{key}.{name}") for name, item in node.value.items()}
    if node.quoted or node.is_null:
        return None if node.is_null else node.value
    number = _number(node.value)
    if isinstance(number, float) and not math.isfinite(number):
        raise _wrong(node, key, "a finite number, or text in quotes")
    return _BOOLEANS.get(node.value.lower(), node.value) if number is None else number


def _scalar(node: Node, hint: type, key: str) -> Any:
    if hint is str and isinstance(node.value, Mapping) and all(v.is_null for v in node.value.values()):
        raise _wrong(node, key, "text (put a word with braces in quotes)")
    wanted = {str: "text", bool: "true or false", int: "a whole number", float: "a finite number"}[hint]
    if not isinstance(node.value, str) or node.is_null or "\0" in node.value:
        raise _wrong(node, key, wanted)
    if hint is str:
        return node.value
    text = node.value.strip()
    value = _BOOLEANS.get(text.lower()) if hint is bool else _number(text)
    if value is None or not math.isfinite(value) or (hint is int and value != int(value)):
        raise _wrong(node, key, wanted)
    return hint(value)


def _annotated(node: Node, hint: Any, mark: object, key: str) -> Any:
    if isinstance(mark, Between):
        value = convert(node, hint, key)
        if not mark.low <= value <= mark.high:
            limits = (
                f"from {mark.low:g} to {mark.high:g}" if mark.high < math.inf else f"{mark.low:g} or more"
            )
            raise NodeError(node.line, f"{key} must be {limits}, but it is {node.value}.")
        return value
    parsers: dict[object, tuple[Callable[[str], object], str]] = {
        "percent": (parse_percent, "a percentage such as 5%"),
        "duration": (parse_duration, "a time such as 30s"),
        "command": (_words, "a list of words"),
    }
    if mark not in parsers or (mark == "command" and isinstance(node.value, tuple)):
        return convert(node, hint, key)
    parser, wanted = parsers[mark]
    if not isinstance(node.value, str) or node.is_null or node.value.lower() in _BOOLEANS.keys() - {"true"}:
        raise _wrong(node, key, wanted)
    try:
        return parser(node.value)
    except (RegressgateError, ValueError) as error:
        raise NodeError(node.line, f"{key}: {error}") from None


def _words(command: str) -> tuple[str, ...]:
    """No shell runs it, so `a && b` would time `a` alone, with two more arguments."""
    command = command.replace("\\\n", " ")
    if operator := _SHELL_OPERATOR.search(_QUOTED.sub("x", command).strip()):
        raise ValueError(f"it runs without a shell, and {operator[0]!r} needs one. Write [sh, -c, '...'].")
    return tuple(shlex.split(command))


def _union(node: Node, members: tuple[Any, ...], key: str) -> Any:
    if node.is_null and type(None) in members:
        return None
    errors = []
    # Text fits anything, and one value fits a list, so those two are tried last.
    for member in sorted(
        members, key=lambda hint: (get_origin(hint) is _TUPLE, hint is str, hint is not bool)
    ):
        if member is not type(None):
            try:
                return convert(node, member, key)
            except _WrongShapeError as error:
                errors.append(error)
    # A member that failed at an inner key had the right shape, so its error says the most.
    raise next((error for error in errors if error.key != key), errors[-1])


def _choice(node: Node, choices: tuple[Any, ...], key: str) -> Any:
    names = {str(choice).lower(): choice for choice in choices}
    text = _scalar(node, str, key)
    if text.lower() not in names:
        raise _WrongShapeError(node.line, key, f"cannot be '{text}'. {suggest(text, names)}")
    return names[text.lower()]


def _sequence(node: Node, members: tuple[Any, ...], key: str) -> tuple[Any, ...]:
    any_length = members[-1] is Ellipsis
    items = node.value if isinstance(node.value, tuple) else () if node.is_null else (node,)
    if not any_length and len(items) != len(members):
        raise _wrong(node, key, f"a list of {len(members)} values")
    return tuple(convert(item, members[0 if any_length else at], key) for at, item in enumerate(items))
