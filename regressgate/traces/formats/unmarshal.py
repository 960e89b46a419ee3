"""The few `marshal` types that a cProfile file holds, from Python 2 or 3.

`marshal.loads` is not used, because a damaged file can crash it or make it ask for gigabytes.
"""

import struct
from typing import Any

from regressgate.traces.source import TraceError

_REMEMBER = 0x80  # set on a value that later ones refer to by its number
_MAX_DEPTH = 8
_END = object()


def unmarshal(data: bytes) -> Any:
    return _Reader(data).value(0)


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.at = 0
        self.remembered: list[Any] = []
        self.interned: list[str] = []  # Python 2's older way to refer to a string

    def take(self, size: int) -> bytes:
        if not 0 <= size <= len(self.data) - self.at:
            raise TraceError("it is cut short. Let the profiled program finish, or copy the file again.")
        self.at += size
        return self.data[self.at - size : self.at]

    def integer(self, size: int = 4) -> int:
        return int.from_bytes(self.take(size), "little", signed=size > 1)

    def value(self, depth: int) -> Any:
        if depth > _MAX_DEPTH:
            raise RecursionError
        code = self.integer(1)
        slot = len(self.remembered)
        if code & _REMEMBER:
            self.remembered.append(None)
        kind = chr(code & ~_REMEMBER)
        value = self.container(kind, depth + 1) if kind in "{()[" else self.scalar(kind)
        if code & _REMEMBER:
            self.remembered[slot] = value
        return value

    def container(self, kind: str, depth: int) -> Any:
        if kind != "{":
            return tuple([self.value(depth) for _ in range(self.integer(1 if kind == ")" else 4))])
        entries = {}
        while (key := self.value(depth)) is not _END:
            # Hashing tuples that refer to each other can take for ever.
            if [type(part) for part in key] != [str, int, str]:
                raise ValueError("a key is not a file, a line and a function")
            entries[key] = self.value(depth)
        return entries

    def scalar(self, kind: str) -> Any:
        if kind in "zZaAust":
            text = self.take(self.integer(1 if kind in "zZ" else 4)).decode(errors="replace")
            if kind == "t":
                self.interned.append(text)
            return text
        if kind in "rR":
            return (self.remembered if kind == "r" else self.interned)[self.integer()]
        if kind in "iI":
            return self.integer(4 if kind == "i" else 8)
        if kind == "l" and 0 <= (digits := self.integer()) <= 5:
            return sum(self.integer(2) << (15 * place) for place in range(digits))
        if kind == "g":
            return struct.unpack("<d", self.take(8))[0]
        if kind == "f":
            return float(self.take(self.integer(1)))
        if kind in "0N":
            return _END if kind == "0" else None
        raise ValueError(f"byte {self.at} starts a value that no profile holds")
