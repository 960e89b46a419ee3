"""What the text of an NVTX range says. It is only ever parsed, never run."""

import ast
import re
import warnings
from array import array
from typing import Any

import numpy as np

from regressgate.traces.timeline.events import EventTable, Numbering, Role, SpanDetail, TableBuilder

STEP = "ProfilerStep"
CALL_TRACE = "(call trace)"
BATCH = re.compile(r"Batch-")  # ONNX Runtime's range round one run
_NODE = re.compile(r"([A-Z]\w*)\.(?=.)")  # its range round one node: `MatMul.12(/encoder/MatMul)`
_SUFFIX = re.compile(r", (?:seq|op_id|sizes|input_op_ids) = ")  # from PyTorch's emit_nvtx
_SEQUENCE = re.compile(r", seq = (\d{1,18})")
_SIZES = re.compile(r", sizes = (.*?)(?:, (?:input_op_ids|op_id|seq) = |$)")
_CALL = re.compile(r"""\{['"]mod['"]: ['"]([^'"]*)['"], ['"]op['"]: ['"]([^'"]*)['"]""")
_MAX_LITERAL = 100_000  # characters; Python's parser is not made for more


class Markers:
    """Collects the ranges of one file."""

    def __init__(self, names: Numbering[str], detailed: bool) -> None:
        self._names = names
        self._detailed = detailed
        self._texts: list[str] = []
        self._rows = array("q")

    def add(self, text: str, start: int, end: int, thread: int, *, loose: bool = False) -> None:
        name, role = classify(text)
        self._rows.extend((start, end, thread, self._names[name], Role.NVTX_LOOSE if loose else role))
        if self._detailed:
            self._texts.append(text)

    def spans(self) -> EventTable:
        start, end, thread, name, role = np.frombuffer(self._rows, np.int64).reshape(-1, 5).T
        spans = TableBuilder()
        spans.add(start=start, end=end, thread=thread, name=name, role=role, extra=np.arange(len(start)))
        return spans.build()

    def detail(self, extra: int) -> SpanDetail:
        return detail(self._texts[extra]) if self._detailed else SpanDetail()


def unclosed_notes(count: int) -> tuple[str, ...]:
    return (f"NVTX ranges that were never closed are left out: {count:,}.",) if count else ()


def classify(text: str) -> tuple[str, Role]:
    """A name that is the same on every call, and the role."""
    if text.startswith("{"):
        if call := _CALL.match(text):
            return f"{call[1]}.{call[2]}", Role.CALL_MARKER
        if "traceMarker" in text[:200]:
            return CALL_TRACE, Role.STACK_MARKER
    if suffix := _SUFFIX.search(text):
        return without_step_number(text[: suffix.start()]), Role.NVTX_OP
    return without_step_number(text) or "(unnamed)", Role.NVTX_RANGE


def without_step_number(name: str) -> str:
    return STEP if name.startswith(f"{STEP}#") else name


def op_type(name: str) -> str:
    """`MatMul` for `MatMul.node`; any other name as it is."""
    node = _NODE.match(name)
    return node[1] if node and "#" not in name else name  # `Optimizer.step#SGD.step` is torch's


def detail(text: str) -> SpanDetail:
    if not text.startswith("{"):
        sequence, sizes = _SEQUENCE.search(text), _SIZES.search(text)
        return SpanDetail(sizes and sizes[1], int(sequence[1]) if sequence else None)
    marker, call = _literal(text), _CALL.match(text)
    arguments, stack = marker.get("args"), marker.get("traceMarker")
    return SpanDetail(
        arguments=", ".join(map(_argument, arguments)) if isinstance(arguments, list | tuple) else None,
        stack=tuple(map(str, stack)) if isinstance(stack, list | tuple) else (),
        module=call[1] if call else None,
    )


def _literal(text: str) -> dict[Any, Any]:
    quoted = re.sub(r"(?<=: )(-?inf|nan)(?=[,}])", r"'\1'", text[:_MAX_LITERAL])  # these are not literals
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of escapes in Windows paths
            value = ast.literal_eval(quoted)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _argument(argument: object) -> str:
    if not isinstance(argument, dict):
        return str(argument)
    label = f"{argument['name']}=" if argument.get("name") else ""
    if isinstance(shape := argument.get("shape"), list | tuple):
        return f"{label}{argument.get('dtype', '')}{list(shape)}"
    if isinstance(value := argument.get("value"), list | tuple):
        return f"{label}({', '.join(map(_argument, value))})"
    return f"{label}{value}"
