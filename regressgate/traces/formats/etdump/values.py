"""What `show` gives of an ETDump beside its ops: its events, and the tensors in its debug buffer.

An ETRecord says which op each instruction came from. Only its JSON is read: its pickles are never loaded.
"""

import json
import math
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regressgate.model.profile import EventTimes
from regressgate.model.work import Array
from regressgate.traces.format import View
from regressgate.traces.formats.etdump.events import Table, blocks, event_times
from regressgate.traces.source import (
    MAX_HELD_BYTES,
    DamagedTraceError,
    TraceLimitError,
    TraceOptionError,
    opened,
)

Values = list[NDArray[Any]]

_BFLOAT16 = 15
# By torch's ScalarType. A type that numpy lacks is read as an integer of its width.
_DTYPES = {0: "u1", 1: "i1", 2: "i2", 3: "i4", 4: "i8", 5: "f2", 6: "f4", 7: "f8", 11: "?"}
_DTYPES |= {12: "i1", 13: "u1", 14: "i4", _BFLOAT16: "u2", 22: "u2", 27: "u2", 28: "u4", 29: "u8"}
_SCALARS = {1: (3, "q"), 2: (6, "?"), 3: (4, "f"), 4: (5, "d")}  # by ValueType: the field, and its type
_TENSOR, _TENSOR_LIST = 5, 6
_PROGRAM = "edge_dialect_exported_program"
_SHOWN_VALUES = 1000


@dataclass(frozen=True)
class Dump:
    events: tuple[EventTimes, ...]
    outputs: tuple[Array, ...] = ()  # each with its first values
    notes: tuple[str, ...] = ()


def inspect_dump(
    path: Path, view: View, debug_buffer: Path | None, etrecord: Path | None, folder: Path
) -> Dump:
    """What an ETDump shows beside its ops. An absent debug buffer or ETRecord costs only a note."""
    events = tuple(event_times(path, view))
    if debug_buffer is None or not debug_buffer.is_file() or not debug_buffer.stat().st_size:
        why = f"{debug_buffer} is absent or empty" if debug_buffer else "There is no --debug-buffer"
        return Dump(events, notes=(f"{why}, so no outputs are shown and no intermediate tensors saved.",))
    arrays, intermediates = logged_values(path, debug_buffer)
    outputs = tuple(_shown(f"[{index}]", array) for index, array in enumerate(arrays))
    notes = () if outputs else ("The run logged no outputs. Record it with a debug buffer.",)
    if etrecord is None or not etrecord.is_file():
        why = f"{etrecord} is absent" if etrecord else "There is no --etrecord"
        return Dump(events, outputs, (*notes, f"{why}, so no intermediate tensors are saved."))
    files = save_intermediates(intermediates, instruction_ops(etrecord), folder)
    return Dump(events, outputs, (*notes, f"Saved {len(files):,} instructions' tensors in {folder}."))


def _shown(name: str, array: NDArray[Any]) -> Array:
    """The array's first values, with those that JSON cannot hold as text."""
    values = (value if math.isfinite(value) else str(value) for value in array.flat[:_SHOWN_VALUES].tolist())
    return Array(name, str(array.dtype), array.shape, tuple(values))


def logged_values(etdump: Path, debug_buffer: Path) -> tuple[Values, dict[int, Values]]:
    """The outputs, and each instruction's values, of the last execution that logged any.

    A delegate logs its inputs, then its outputs.
    """
    with opened(debug_buffer):
        buffer = np.memmap(debug_buffer, np.uint8, "r")
    with opened(etdump) as source:
        runs = ([record for event in block if (record := event.table(2))] for block in blocks(source))
        outputs: Values = []
        intermediates: defaultdict[int, Values] = defaultdict(list)
        for record in next(filter(None, reversed(list(runs))), []):
            if value := record.table(2):
                is_output = (flag := value.table(7)) and flag.number(0, "?")
                target = outputs if is_output else intermediates[record.number(1, "i", -1)]
                target.extend(_arrays(value, buffer))
        return outputs, dict(intermediates)


def instruction_ops(etrecord: Path) -> dict[int, list[str]]:
    """The ops of the `forward` method that each instruction came from."""
    with opened(etrecord):
        try:
            with zipfile.ZipFile(etrecord) as archive:
                handles = _member(archive, "debug_handle_map")
                program = _member(archive, f"{_PROGRAM}/forward", _PROGRAM)
        except (zipfile.BadZipFile, RuntimeError):
            raise DamagedTraceError("it is not an ETRecord, or it is cut short. Save it again.") from None
        targets = defaultdict(list)
        for node in program["graph_module"]["graph"]["nodes"]:
            targets[str(node["metadata"].get("debug_handle"))].append(node["target"].rpartition("ops.")[2])
        return {
            int(instruction): [op for handle in np.atleast_1d(own).tolist() for op in targets[str(handle)]]
            for instruction, own in handles["forward"].items()
        }


def save_intermediates(logged: dict[int, Values], ops: dict[int, list[str]], folder: Path) -> list[Path]:
    """The files written: one `.npz` for each instruction, named for its number and its ops."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for instruction, values in sorted(logged.items()):
        label = re.sub(r"[^\w.+]", "_", "+".join(ops.get(instruction) or ["unknown"]), flags=re.ASCII)[:120]
        paths.append(folder / f"{instruction:04}-{label}.npz")
        np.savez(paths[-1], *values)
    return paths


def _member(archive: zipfile.ZipFile, *names: str) -> Any:
    name = next((name for name in names if name in archive.namelist()), None)
    if name is None:
        raise DamagedTraceError(f"it has no {names[0]}, so it is not a whole ETRecord. Save it again.")
    if archive.getinfo(name).file_size > MAX_HELD_BYTES:
        raise TraceLimitError(f"its {name} is over the limit of {MAX_HELD_BYTES >> 20} MB.")
    return json.loads(archive.read(name))


def _arrays(value: Table, buffer: NDArray[np.uint8]) -> Iterator[NDArray[Any]]:
    kind = value.number(0, "b")
    if kind in _SCALARS and (scalar := value.table(_SCALARS[kind][0])):
        yield np.array(scalar.number(0, _SCALARS[kind][1]), _SCALARS[kind][1])
    elif kind == _TENSOR and (tensor := value.table(1)):
        yield _tensor(tensor, buffer)
    elif kind == _TENSOR_LIST and (tensors := value.table(2)):
        yield from (_tensor(tensor, buffer) for tensor in tensors.tables(0))


def _tensor(tensor: Table, buffer: NDArray[np.uint8]) -> NDArray[Any]:
    kind, shape, strides = tensor.number(0, "b"), tensor.numbers(1, "q"), tensor.numbers(2, "q")
    dtype = np.dtype("<" + _DTYPES.get(kind, "u1"))  # the types that numpy lacks are one byte wide
    start, size = tensor.number(3, "q"), math.prod(shape) * dtype.itemsize
    if size and not 0 <= start <= start + size <= len(buffer):
        raise TraceOptionError(
            "its tensors lie outside the debug buffer. Give the buffer that the same run wrote."
        )
    # The bytes are as they lay in memory, where the widest stride comes first.
    order = sorted(range(len(shape)), key=lambda axis: -strides[axis] if strides else axis)
    values = np.frombuffer(buffer[start : start + size], dtype).reshape([shape[axis] for axis in order])
    values = values.transpose(np.argsort(order).tolist())
    if kind == _BFLOAT16:
        return np.asarray(values.astype(np.uint32) << 16, np.uint32).view(np.float32)
    return values
