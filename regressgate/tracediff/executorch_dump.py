"""What an ETDump shows beside its ops: the event table, the outputs and the intermediate tensors."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regressgate.model.profile import EventTimes
from regressgate.model.work import Array
from regressgate.traces import View
from regressgate.traces.formats.etdump.events import event_times
from regressgate.traces.formats.etdump.values import instruction_ops, logged_values, save_intermediates

_SHOWN_VALUES = 1000


@dataclass(frozen=True)
class Dump:
    events: tuple[EventTimes, ...]
    outputs: tuple[Array, ...] = ()  # each with its first values
    tensor_files: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()


def inspect_dump(
    path: Path, view: View, debug_buffer: Path | None, etrecord: Path | None, folder: Path
) -> Dump:
    """A debug buffer or an ETRecord that is not there costs a note, and the rest is still shown."""
    events = tuple(event_times(path, view))
    if debug_buffer is None or not debug_buffer.is_file() or not debug_buffer.stat().st_size:
        why = f"{debug_buffer} is absent or empty" if debug_buffer else "There is no --debug-buffer"
        return Dump(events, notes=(f"{why}, so no outputs are shown and no intermediate tensors saved.",))
    logged = logged_values(path, debug_buffer)
    outputs = tuple(
        Array(
            f"[{index}]", str(values.dtype), values.shape, tuple(_plain(values.flat[:_SHOWN_VALUES].tolist()))
        )
        for index, values in enumerate(logged.outputs)
    )
    notes = () if outputs else ("The run logged no outputs. Record it with a debug buffer.",)
    if etrecord is None or not etrecord.is_file():
        why = f"{etrecord} is absent" if etrecord else "There is no --etrecord"
        return Dump(events, outputs, notes=(*notes, f"{why}, so no intermediate tensors are saved."))
    files = save_intermediates(logged, instruction_ops(etrecord), folder)
    return Dump(
        events, outputs, tuple(files), (*notes, f"Saved {len(files):,} instructions' tensors in {folder}.")
    )


def _plain(values: list[Any]) -> Iterator[float | str]:
    return (value if value - value == 0 else str(value) for value in values)
