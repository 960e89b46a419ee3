"""Takes captures with torch's profiler, inside the worker."""

import gc
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from time import perf_counter_ns
from typing import Any

import torch
from torch._C._autograd import DeviceType
from torch._C._profiler import _ExperimentalConfig

from regressgate.model.device import device_named
from regressgate.model.located import Located
from regressgate.model.profile import Profile
from regressgate.model.subject import Detail, Recorder, Repeat, Subject
from regressgate.model.work import OpWork, Work
from regressgate.profilers.torch.events import (
    ALLOCATION,
    KinetoEvent,
    device_gaps,
    device_ops,
    flatten,
    host_ops,
    nest,
)
from regressgate.profilers.torch.work import count_work

_SOURCE = "torch"
_RUNTIME_CALL = re.compile(r"(cu|cuda|hip)[A-Z]\w*$")
_ONE_THREAD = "Ops in other Python threads are left out, because torch records memory on one thread only."
_NOT_USER_CODE = ("<", "torch/", "nn.Module: ", "regressgate/profilers/", "threading.py(")


@dataclass(frozen=True)
class Capture:
    """One stretch of profiling."""

    session: Any  # torch's profiler, stopped
    host: list[KinetoEvent]
    device: list[KinetoEvent]
    elapsed_ns: int


def capture(run: Callable[[], object], *, cuda: bool = False, **options: Any) -> Capture:
    """Profile `run`. `options` are those of `torch.autograd.profiler.profile`.

    torch can follow every thread or record allocations, but not both at once.
    """
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it logs two lines for each capture
    stacks = options.get("with_stack", False)
    every_thread = not options.get("profile_memory", False)
    # Not torch.profiler.profile: that wraps this one, and spends over a second on imports at its first use.
    session: Any = torch.autograd.profiler.profile(
        use_kineto=True,
        use_device="cuda" if cuda else None,
        experimental_config=_ExperimentalConfig(profile_all_threads=every_thread, verbose=stacks),
        **options,
    )
    with session:
        start = perf_counter_ns()
        run()
        elapsed_ns = perf_counter_ns() - start
    events = session.kineto_results.events()
    if stacks:  # Python's calls come as events too, without an id
        events = [event for event in events if event.correlation_id() or event.name() == ALLOCATION]
    host, device = split_by_device(events) if cuda else (events, [])
    return Capture(session, host, device, elapsed_ns)


def split_by_device(events: list[KinetoEvent]) -> tuple[list[KinetoEvent], list[KinetoEvent]]:
    host, device = [], []
    for event in events:
        if event.device_type() == DeviceType.CPU or event.name() == ALLOCATION:
            host.append(event)
        elif not event.is_user_annotation():  # a scope is repeated on the device's row
            device.append(event)
    return host, device


class TorchRecorder(Recorder):
    """Timed captures hold only names and times. Shapes, FLOPs and memory have captures of their own."""

    def __init__(self, subject: Subject, device: str) -> None:
        self._subject = subject
        self._cuda = device_named(device).has_kernels

    def profile(self, repeat: Repeat) -> Profile:
        taken = capture(lambda: repeat(self._subject.call), cuda=self._cuda)
        if self._cuda:
            return self._kernels(taken)
        with no_collections():
            return Profile(_SOURCE, host_ops(flatten(nest(taken.host))), total=taken.elapsed_ns)

    def work(self) -> Work:
        call, cuda = self._subject.call, self._cuda
        with _watch_threads() as threads:
            taken = capture(call, cuda=cuda, record_shapes=True, with_flops=True, profile_memory=True)
        captures, events = [taken], taken.host
        if threads:  # their ops take one more iteration
            if self._subject.reset:
                self._subject.reset()
            captures.append(capture(call, cuda=cuda, record_shapes=True, with_flops=True))
            seen = {event.start_thread_id() for event in events}
            events = events + [event for event in captures[1].host if event.start_thread_id() not in seen]
        if cuda:
            events = [event for event in events if not is_runtime(event)]
        results = [each.session.kineto_results for each in captures]
        with no_collections():
            work = count_work(
                nest(events),
                lambda: [root for result in results for root in result.experimental_event_tree()],
                taken.elapsed_ns,
            )
        kernels = tuple(
            OpWork(op.name, op.domain, calls=int(op.count), share=min(op.self_time / taken.elapsed_ns, 1.0))
            for op in sorted(device_ops(captures[-1].device), key=lambda op: op.id)
        )
        return replace(work, ops=work.ops + kernels)

    def inspect(self, detail: Detail) -> Profile:
        with _watch_threads() as threads:
            taken = capture(
                self._subject.call,
                cuda=self._cuda,
                record_shapes=detail.shapes,
                profile_memory=detail.memory,
                with_stack=detail.stack,
            )
        notes = (_ONE_THREAD,) if threads and detail.memory else ()
        taken.session.export_chrome_trace(str(detail.folder / "trace.json"))
        ops = host_ops(flatten(nest(taken.host)), memory=detail.memory, suffix=lambda e: _suffix(e, detail))
        if self._cuda:
            kernels = self._kernels(taken)
            return replace(kernels, ops=kernels.ops + ops, notes=notes)
        return Profile(_SOURCE, ops, total=taken.elapsed_ns, notes=notes)

    def locate(self, sources: Mapping[str, str]) -> Located:
        from regressgate.profilers.torch.lines import locate_ops

        return locate_ops(self._subject, sources, cuda=self._cuda)

    def _kernels(self, taken: Capture) -> Profile:
        return Profile(
            _SOURCE,
            device_ops(taken.device),
            total=taken.elapsed_ns,
            device=self._subject.accelerator,
            gaps=device_gaps(taken.host, taken.device),
        )


@contextmanager
def no_collections() -> Iterator[None]:
    """Thousands of small objects would set off a full collection, which walks all of torch's objects."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@contextmanager
def _watch_threads() -> Iterator[list[threading.Thread]]:
    """The other Python threads that are alive at the start of the block, or start within it."""
    threads = [thread for thread in threading.enumerate() if thread is not threading.current_thread()]
    previous = threading.getprofile()

    def on_start(*_: object) -> None:
        threads.append(threading.current_thread())
        sys.setprofile(previous)

    threading.setprofile(on_start)
    try:
        yield threads
    finally:
        threading.setprofile(previous)


def is_runtime(event: KinetoEvent) -> bool:
    """CUDA's calls and the profiler's own overhead vary from run to run, and are not the code's work."""
    return bool(_RUNTIME_CALL.match(event.name())) or getattr(event, "activity_type", str)() == "overhead"


def _suffix(event: KinetoEvent, detail: Detail) -> str:
    """What tells an op's rows apart: its input shapes, and the innermost Python frame outside torch."""
    suffix = ""
    read_shapes = getattr(event, "structured_input_shapes", event.shapes)  # the older one skips lists
    if detail.shapes and (shapes := [shape for shape in read_shapes() if shape]):
        suffix += f" {shapes}"
    if detail.stack:
        frames = (frame for frame in event.stack() if not frame.replace("\\", "/").startswith(_NOT_USER_CODE))
        if frame := next(frames, None):
            suffix += f" at {frame}"
    return suffix
