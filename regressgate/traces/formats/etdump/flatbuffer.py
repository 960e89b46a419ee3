"""Tables of a flatbuffer, with every offset checked against the buffer.

The `flatbuffers` package trusts lengths, lets a negative offset wrap round, and is not in every worker.
"""

import struct
from typing import Any


class Table:
    """A field is known by its place in the schema's table, counted from 0."""

    def __init__(self, data: bytes, pointer: int) -> None:
        """`pointer` is where the table's offset is stored."""
        self._data = data
        self._at: int = pointer + self._read("I", pointer)
        fields = self._at - self._read("i", self._at)
        self._offsets = self._many("H", fields + 4, min(self._read("H", fields) // 2 - 2, 16))

    def number(self, field: int, code: str, default: int = 0) -> Any:
        """`code` is the type's letter in `struct`."""
        at = self._field(field)
        return self._read(code, at) if at else default

    def table(self, field: int) -> "Table | None":
        at = self._field(field)
        return Table(self._data, at) if at else None

    def text(self, field: int) -> str | None:
        start, length = self._vector(field, 1)
        return self._data[start : start + min(length, 10_000)].decode(errors="replace") if start else None

    def numbers(self, field: int, code: str) -> tuple[Any, ...]:
        return self._many(code, *self._vector(field, struct.calcsize(code)))

    def tables(self, field: int) -> list["Table"]:
        start, length = self._vector(field, 4)
        return [Table(self._data, start + 4 * index) for index in range(length)]

    def _field(self, field: int) -> int:
        offset = self._offsets[field] if field < len(self._offsets) else 0
        return self._at + offset if offset else 0

    def _vector(self, field: int, item_bytes: int) -> tuple[int, int]:
        if not (at := self._field(field)):
            return 0, 0
        at += self._read("I", at)
        length = self._read("I", at)
        if at + 4 + length * item_bytes > len(self._data):
            raise ValueError("a list runs past the end of the file")
        return at + 4, length

    def _read(self, code: str, at: int) -> Any:
        return self._many(code, at, 1)[0]

    def _many(self, code: str, at: int, count: int) -> tuple[Any, ...]:
        if at < 0 or count < 0 or at + count * struct.calcsize(code) > len(self._data):
            raise ValueError("an offset points outside the file")
        return struct.unpack_from(f"<{count}{code}", self._data, at)
