"""The raw events of a torch capture, nested and summed.

The sums equal those of `key_averages()`, which first builds a Python object of some thirty fields for each
event. Here an event is asked only for what is needed.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from regressgate.model.profile import Domain, Op, OpId

KinetoEvent = Any  # a private class of torch

ALLOCATION = "[memory]"
_HIDDEN = frozenset(
    {
        "[OutOfMemory]",
        "profiler::_record_function_enter",
        "profiler::_record_function_enter_new",
        "profiler::_record_function_exit",
        "aten::is_leaf",
        "aten::output_nr",
        "aten::_version",
    }
)
# A step's number, a compiled graph's hash and a C++ address would make one op look like many.
_UNSTABLE = re.compile(r"(?<=^ProfilerStep)#\d+$|(?<=^## Call CompiledFxGraph) \S+|(?<= at )0x[0-9a-f]+")
_LAUNCH = re.compile(r"(cu|cuda|hip)\w*Launch(?!Host)")


@dataclass(slots=True, eq=False)
class Call:
    """One call of an op or scope on the host."""

    name: str
    domain: Domain
    event: KinetoEvent
    end_ns: int
    total_ns: int
    self_ns: int
    children: list["Call"]
    allocated_bytes: int = 0  # by the call itself


def nest(events: Iterable[KinetoEvent]) -> list[Call]:
    """The outermost calls of every thread, each holding the calls made inside it."""
    spans = [
        (event.start_thread_id(), event.start_ns(), -event.duration_ns(), index, name, event)
        for index, event in enumerate(events)
        if (name := event.name()) not in _HIDDEN
    ]
    spans.sort()
    roots: list[Call] = []
    stack: list[Call] = []
    current = None
    for thread, start, negative, _, name, event in spans:
        if thread != current:
            current, stack = thread, []
        end = start - negative
        while stack and (start >= stack[-1].end_ns or end > stack[-1].end_ns):
            stack.pop()
        if name == ALLOCATION:
            if stack:
                stack[-1].allocated_bytes += max(event.nbytes(), 0)
            continue
        call = Call(name, "cpu", event, end, -negative, -negative, [])
        if not name.startswith("aten::"):  # most are, and each question to an event takes its time
            call.name = _UNSTABLE.sub("", name)
            # A compiled graph is marked as an annotation in some captures only.
            is_scope = event.is_user_annotation() or name.startswith("## Call Compiled")
            call.domain = "range" if is_scope else "cpu"
            if event.end_thread_id() != thread:  # it ended on another thread, so it holds nothing
                call.self_ns = 0
                roots.append(call)
                continue
        if stack:
            stack[-1].children.append(call)
            stack[-1].self_ns += negative
        else:
            roots.append(call)
        stack.append(call)
    return roots


def flatten(roots: Iterable[Call]) -> list[Call]:
    """Every call, parents first. An op that only hands over to an overload of itself becomes one call."""
    calls = list(roots)
    for call in calls:  # it grows as it is read
        while len(call.children) == 1 and call.children[0].name == call.name:
            inner = call.children[0]
            call.children = inner.children
            call.self_ns += inner.self_ns
            call.allocated_bytes += inner.allocated_bytes
        calls += call.children
    return calls


def host_ops(
    calls: Iterable[Call], *, memory: bool = False, suffix: Callable[[KinetoEvent], str] | None = None
) -> tuple[Op, ...]:
    """The calls summed by name. `suffix` splits an op into several rows."""
    groups: defaultdict[OpId, list[Call]] = defaultdict(list)
    for call in calls:
        groups[call.domain, call.name + suffix(call.event) if suffix else call.name].append(call)
    return tuple(
        Op(
            name,
            domain,
            len(group),
            sum(each := tuple([call.self_ns for call in group])),
            sum([call.total_ns for call in group]),
            sum([call.allocated_bytes for call in group]) if memory else None,
            each=each,
        )
        for (domain, name), group in groups.items()
    )


def device_ops(events: Iterable[KinetoEvent]) -> tuple[Op, ...]:
    """Kernels, copies and sets on a device, summed by name."""
    durations: dict[OpId, list[int]] = {}
    for event in events:
        name = event.name()
        domain: Domain = "memory" if name.startswith(("Memcpy", "Memset")) else "kernel"
        durations.setdefault((domain, name), []).append(event.duration_ns())
    return tuple(Op(name, domain, len(ns), sum(ns), sum(ns)) for (domain, name), ns in durations.items())


def device_gaps(host: Iterable[KinetoEvent], device: list[KinetoEvent]) -> tuple[str, ...]:
    """What shows that tracing the device failed, which it does silently."""
    if not device:
        return (
            "The capture holds no GPU kernel. Either the workload never uses its device, or the device "
            "cannot be traced: check that CUPTI is installed and that no other profiler is attached.",
        )
    launches = {event.correlation_id() for event in host if _LAUNCH.match(event.name())}
    lost = launches - {event.correlation_id() for event in device}
    if lost:
        return (f"{len(lost)} of {len(launches)} kernel launches have no kernel in the capture.",)
    if not any(event.duration_ns() for event in device):
        return ("Every GPU kernel in the capture has a duration of zero.",)
    return ()
