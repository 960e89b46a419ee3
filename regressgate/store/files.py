"""Versioned JSON files: their names, atomic writes, and reads that explain what is wrong."""

import contextlib
import errno
import hashlib
import json
import math
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from regressgate.model.errors import RegressgateError

T = TypeVar("T")

_PLAIN_NAME = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)$)[a-z0-9_][a-z0-9_-]{0,79}")
_DRAFT = ".regressgate-draft"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_CONFLICT = re.compile(r"^<{7}( |$)", re.MULTILINE)


def file_stem(workload_id: str) -> str:
    """A name that is safe on every file system, and differs for ids that differ, even only in case."""
    if _PLAIN_NAME.fullmatch(workload_id):
        return workload_id
    composed = unicodedata.normalize("NFC", workload_id)
    ascii_only = unicodedata.normalize("NFKD", composed).encode("ascii", "ignore").decode()
    readable = re.sub(r"[^a-z0-9_]+", "-", ascii_only.lower()).strip("-")[:70] or "workload"
    return f"{readable}~{hashlib.sha256(composed.encode()).hexdigest()[:8]}"


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fix = "Free some space" if error.errno in _NO_ROOM else "Make the folder writable, or name another"
        raise RegressgateError(f"{path}: cannot write it: {error.strerror}. {fix}.") from None


def write_text(path: Path, text: str) -> None:
    """Replace the file in one step, so that a reader or a crash sees the old text or the new."""
    draft = path.with_name(f".{path.name}.{os.getpid()}{_DRAFT}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def remove_drafts(folder: Path) -> None:
    """Delete what a killed `write_text` left behind. Call it under the lock that the writers hold."""
    for draft in folder.glob(f".*{_DRAFT}"):
        draft.unlink(missing_ok=True)


def json_text(value: object) -> str:
    return _layout(msgspec.to_builtins(value), "")


def write_json(path: Path, value: object) -> None:
    write_text(path, json_text(value) + "\n")


def read_json(path: Path, kind: type[T], newest_format: int, fix: str) -> T:
    """The contents of one of our files. `fix` is a sentence for errors, on how to get a good file."""
    try:
        data = json.loads(path.read_bytes(), parse_float=_finite, parse_constant=_finite)
        version = data.get("format") if isinstance(data, dict) else None
        if type(version) is not int or version < 1:
            raise ValueError("it has no format version")
        if version > newest_format:
            raise RegressgateError(
                f"{path}: it has format {version}, and this regressgate reads up to {newest_format}. "
                "Upgrade regressgate."
            )
        return msgspec.convert(data, kind)
    except OSError as error:
        raise RegressgateError(f"{path}: cannot read it: {error.strerror}. {fix}") from None
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        if isinstance(error, json.JSONDecodeError) and (conflict := _CONFLICT.search(error.doc)):
            line = error.doc.count("\n", 0, conflict.start()) + 1
            raise RegressgateError(
                f"{path}:{line}: it holds git conflict markers. Keep one side whole, with "
                f"`git checkout --ours` or `--theirs`. {fix}"
            ) from None
        raise RegressgateError(f"{path}: it is damaged: {error}. {fix}") from None


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text} is not a finite number")
    return number


def _layout(value: Any, indent: str) -> str:
    """JSON with each list of numbers and each small record on one line, so that diffs can be reviewed."""
    children = list(value.values()) if isinstance(value, dict) else value
    is_container = isinstance(children, list | tuple)
    if not is_container or (indent and not any(isinstance(child, dict | list | tuple) for child in children)):
        return json.dumps(value, ensure_ascii=False, allow_nan=False)
    inner = indent + " "
    if isinstance(value, dict):
        lines = [f"{inner}{_layout(key, inner)}: {_layout(child, inner)}" for key, child in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    return "[\n" + ",\n".join(inner + _layout(child, inner) for child in value) + f"\n{indent}]"
