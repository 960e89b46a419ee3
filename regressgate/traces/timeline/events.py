"""The events of a GPU profiler's trace, in columns: what the torch, nsys and nvprof readers all produce."""

import re
from array import array
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, fields
from enum import IntEnum, auto
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
K = TypeVar("K", bound=Hashable)

_LAUNCH = re.compile(r"Launch(Cooperative)?Kernel|^(cuda|cu)Launch(_|$)")


class Role(IntEnum):
    """What an event is."""

    OP = auto()  # an operator of torch.profiler
    ANNOTATION = auto()  # its `record_function`
    FRAME = auto()  # its Python frame
    NVTX_OP = auto()  # a push/pop range that PyTorch put round an operator
    NVTX_RANGE = auto()  # any other push/pop range
    NVTX_LOOSE = auto()  # a start/end range, which need not nest
    CALL_MARKER = auto()  # PyProf's range round a Python call
    STACK_MARKER = auto()  # PyProf's range that holds a call trace

    API = auto()
    LAUNCH = auto()
    GRAPH_LAUNCH = auto()
    CAPTURE_BEGIN = auto()  # launches are only recorded into a graph from here to CAPTURE_END
    CAPTURE_END = auto()

    KERNEL = auto()
    GRAPH = auto()  # a whole graph replay whose kernels are not listed
    COPY = auto()  # or a memset


class SpanDetail(NamedTuple):
    """What a span says beside its name."""

    arguments: str | None = None
    sequence: int | None = None
    stack: tuple[str, ...] = ()
    module: str | None = None


class LaunchConfig(NamedTuple):
    """Where and how wide a kernel ran."""

    device: int | None = None
    stream: int | None = None
    grid: tuple[int, ...] | None = None
    block: tuple[int, ...] | None = None


@dataclass(frozen=True)
class EventTable:
    """Columns of equal length. Times are nanoseconds."""

    start: Ints
    end: Ints
    role: Ints
    name: Ints  # into `Timeline.names`
    thread: Ints
    link: Ints  # shared by an API call and its device events; -1 for none
    extra: Ints  # for `Timeline.detail` on a span and `Timeline.config` on a kernel

    def __len__(self) -> int:
        return len(self.start)

    def having(self, *roles: Role) -> Mask:
        return np.isin(self.role, roles, kind="table")


@dataclass(frozen=True, kw_only=True)
class Timeline:
    source: str
    names: Sequence[str]  # fit to be keys: without step numbers, sequence numbers or sizes
    spellings: Sequence[str] = ()  # the same names with their step numbers, where the reader keeps those
    spans: EventTable
    calls: EventTable
    device_events: EventTable
    detail: Callable[[int], SpanDetail]  # these two know something only when the reader was asked for details
    config: Callable[[int], LaunchConfig]
    thread_name: Callable[[int], tuple[str, str]]  # the process, and the thread
    tick_ns: int = 1  # the resolution of its times
    device: str | None = None
    notes: tuple[str, ...] = ()
    gaps: tuple[str, ...] = ()

    def named(self, fits: Callable[[str], object]) -> Mask:
        """Which spans have a name that fits."""
        fitting = np.fromiter((bool(fits(name)) for name in self.names), bool, len(self.names))
        return fitting[self.spans.name]


class Numbering(dict[K, int], Generic[K]):
    """Gives each new key the next number, so `list(numbering)` is the way back."""

    def __missing__(self, key: K) -> int:
        self[key] = number = len(self)
        return number


class TableBuilder:
    """Grows in place, a batch at a time, so that a large trace is never held twice."""

    def __init__(self) -> None:
        codes = {"role": "b", "name": "i", "extra": "i"}
        self._columns = {field.name: array(codes.get(field.name, "q")) for field in fields(EventTable)}

    def __len__(self) -> int:
        return len(self._columns["start"])

    def add(self, **columns: ArrayLike) -> None:
        """A column may be one value for the whole batch. Every batch must name the same columns."""
        count = np.size(columns["start"])
        for name, values in columns.items():
            column = self._columns[name]
            column.frombytes(np.broadcast_to(np.asarray(values, column.typecode), count).tobytes())

    def build(self) -> EventTable:
        count = len(self)
        columns: dict[str, Any] = {
            name: np.frombuffer(column, column.typecode) if column else np.broadcast_to(np.int64(-1), count)
            for name, column in self._columns.items()
        }
        return EventTable(**columns)


def call_role(name: str) -> Role:
    """The role of a CUDA or HIP call."""
    if "GraphLaunch" in name:
        return Role.GRAPH_LAUNCH
    if "BeginCapture" in name or "EndCapture" in name:
        return Role.CAPTURE_BEGIN if "Begin" in name else Role.CAPTURE_END
    return Role.LAUNCH if _LAUNCH.search(name) else Role.API


def copy_name(kind: int | None) -> str:
    """The row for CUPTI's number of a kind of copy."""
    kinds = ("HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH", "PtoP")
    return f"Memcpy {kinds[kind - 1]}" if kind and 0 < kind <= len(kinds) else "Memcpy"


def translated(keys: Ints, translate: Callable[[int], int]) -> Ints:
    """Each key's translation, worked out once for each different key."""
    different, places = np.unique(keys, return_inverse=True)
    return np.array([translate(key) for key in different.tolist()], np.int64)[places]
