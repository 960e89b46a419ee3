"""The user's line and module behind each torch op.

torch's own stacks name a function, and not always the line in it. So a tracer puts a mark into the capture
at each new line, and an op belongs to the last mark before it.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch._C._profiler import _RecordFunctionFast

from regressgate.model.located import Calls, Input, Located, Place
from regressgate.model.subject import Subject
from regressgate.profilers.lines import LineTracer
from regressgate.profilers.torch.events import Call, KinetoEvent, device_ops, flatten, nest
from regressgate.profilers.torch.recorder import capture, is_runtime, no_collections

_MARK = "regressgate place "
_BACKWARD = "autograd::engine::evaluate_function"
_MOST_INPUTS = 64  # of one call
_DTYPES = {
    "float": "float32", "double": "float64", "c10::Half": "float16", "c10::BFloat16": "bfloat16",
    "long int": "int64", "long": "int64", "long long": "int64", "int": "int32", "short int": "int16",
    "signed char": "int8", "unsigned char": "uint8", "TensorList": "",
    "c10::complex<float>": "complex64", "c10::complex<double>": "complex128",
}  # fmt: skip


def locate_ops(subject: Subject, sources: Mapping[str, str], *, cuda: bool) -> Located:
    numbers: dict[Place, int] = {}

    def mark(place: Place) -> None:
        with _RecordFunctionFast(f"{_MARK}{numbers.setdefault(place, len(numbers))}"):
            pass

    tracer = LineTracer(sources, mark)
    first_node = torch._C._autograd._get_sequence_nr()
    taken = capture(lambda: tracer.run(subject.call), cuda=cuda, record_shapes=True, profile_memory=True)
    recorded = torch._C._autograd._get_sequence_nr() - first_node
    with no_collections():
        places, marks, events = list(numbers), [(0, Place())], []
        for event in taken.host:
            if (name := event.name()).startswith(_MARK):
                marks.append((event.start_ns(), places[int(name.removeprefix(_MARK))]))
            elif not (cuda and is_runtime(event)):
                events.append(event)
        inside_ops: Counter[Place] = Counter()
        found = dict(_placed(nest(events), sorted(marks, key=lambda mark: mark[0]), inside_ops))
        calls = _kernels(taken.device, found) if cuda else found.values()
        return Located(_summed(calls), tracer.between(inside_ops), recorded)


def _placed(
    roots: list[Call], marks: Sequence[tuple[int, Place]], inside_ops: Counter[Place]
) -> Iterator[tuple[Call, Calls]]:
    """Each call in order of time. Its time is added to `inside_ops` at the place where it really ran."""
    times = [start_ns for start_ns, _ in marks]
    forward: dict[int, Place] = {}  # by autograd's number
    inherited: dict[Call, tuple[str | None, Place | None]] = {}  # the op round it; its forward op's place
    for call in sorted(flatten(roots), key=lambda call: call.end_ns - call.total_ns):
        here = marks[bisect_right(times, call.end_ns - call.total_ns) - 1][1]
        via, origin = inherited.get(call, (None, None))
        number = call.event.sequence_nr()
        if call.name.startswith(_BACKWARD):
            origin = forward[number]._replace(backward=True) if number in forward else None
        elif origin is None and number >= 0:
            forward[number] = here
        is_op = "::" in call.name and "autograd::" not in call.name and call.domain == "cpu"
        inherited |= dict.fromkeys(call.children, (via or (call.name if is_op else None), origin))
        if call.domain == "cpu":  # a scope's own time is Python's
            inside_ops[here] += call.self_ns
            inputs = tuple(_inputs(call.event))[:_MOST_INPUTS]
            yield call, Calls(call.name, origin or here, 1, call.self_ns, inputs, call.allocated_bytes, via)


def _kernels(device: list[KinetoEvent], host: Mapping[Call, Calls]) -> Iterator[Calls]:
    """Each kernel, with the place and the inputs of the op that launched it."""
    launchers = {call.event.correlation_id(): calls for call, calls in host.items()}
    for event in sorted(device, key=lambda event: event.start_ns()):
        (kernel,) = device_ops([event])
        op = launchers.get(event.linked_correlation_id(), Calls("", Place(), 1, 0))
        via = op.via or op.op or None
        yield replace(op, op=kernel.name, domain=kernel.domain, self_ns=kernel.self_time, via=via)


def _inputs(event: KinetoEvent) -> Iterator[Input]:
    shapes = getattr(event, "structured_input_shapes", event.shapes)()
    strides = getattr(event, "structured_input_strides", list)() or [None] * len(shapes)  # not in 2.10
    for dtype, shape, stride in zip(event.dtypes(), shapes, strides, strict=False):
        is_list = bool(shape) and type(shape[0]) is list
        each = zip(shape, stride or [None] * len(shape), strict=False) if is_list else [(shape, stride)]
        for sizes, steps in each:
            if sizes:
                yield Input(_DTYPES.get(dtype, dtype), tuple(sizes), _layout(sizes, steps))


def _layout(sizes: list[int], strides: list[int] | None) -> Any:
    if strides is None or _is_packed(sizes, strides, range(len(strides))):
        return "sparse" if strides == [] else "contiguous"
    is_channels_last = len(sizes) > 3 and _is_packed(sizes, strides, [0, *range(2, len(sizes)), 1])
    return "channels-last" if is_channels_last else "non-contiguous"


def _is_packed(sizes: list[int], strides: list[int], order: Sequence[int]) -> bool:
    expected = 1
    for axis in reversed(order):
        if sizes[axis] > 1 and strides[axis] != expected:
            return False
        expected *= sizes[axis]
    return True


def _summed(calls: Iterable[Calls]) -> tuple[Calls, ...]:
    groups: dict[tuple[object, ...], list[Calls]] = {}
    for call in calls:
        groups.setdefault((call.op, call.place, call.inputs, call.via), []).append(call)
    return tuple(
        replace(
            group[0],
            count=len(group),
            self_ns=sum([call.self_ns for call in group]),
            allocated_bytes=sum([call.allocated_bytes for call in group]),
        )
        for group in groups.values()
    )
