"""A Python callable as a subject: run to its end, whatever kind of callable it is."""

import inspect
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import Any

from regressgate.model.device import device_named
from regressgate.model.errors import SettingError
from regressgate.model.subject import Subject
from regressgate.model.workload import Workload
from regressgate.worker.system import has_live_children

_CHILDREN = (
    "It starts other processes, such as a DataLoader's workers. Their ops are not profiled, "
    "and count in the total only as far as the workload waits for them."
)


class FunctionSubject(Subject):
    """Times `function()`. A coroutine is awaited and a generator is drained, or nothing would run."""

    def __init__(
        self, function: Callable[[], object], reset: Callable[[], object] | None, finisher: "Finisher"
    ) -> None:
        self._function = function
        self._finish = finisher.finish
        self._ended_children = _ended_children()
        if reset is not None:
            self.reset = lambda: self._finish(reset())

    def call(self) -> object:
        return self._finish(self._function())

    def notes(self) -> tuple[str, ...]:
        return (_CHILDREN,) if has_live_children() or _ended_children() != self._ended_children else ()


class Finisher:
    """Runs what a call left undone. One event loop serves the set-up and every iteration."""

    def __init__(self) -> None:
        self._loop: Any = None
        self._plain: type = type(None)

    def finish(self, result: object) -> object:
        if type(result) is self._plain:  # the checks below would show in a very short workload
            return result
        if isinstance(result, Generator):
            return list(result)
        if isinstance(result, AsyncGenerator):
            result = _drain(result)
        if not isinstance(result, Awaitable):
            self._plain = type(result)
            return result
        if self._loop is None:
            import asyncio

            self._loop = getattr(result, "get_loop", asyncio.new_event_loop)()
            asyncio.set_event_loop(self._loop)
        return self._loop.run_until_complete(result)


def open_function(made: object, workload: Workload) -> Subject:
    """`made` is a callable or a `(module, inputs)` pair, as a factory returns."""
    finisher = Finisher()
    if isinstance(made, Awaitable):
        made = finisher.finish(made)
    target, inputs = made if isinstance(made, tuple) and len(made) == 2 else (made, None)
    if not callable(target):
        raise SettingError(
            "factory",
            f"it returned {type(made).__name__}. It must set up, then return the function to time "
            "(`return step`, not `return step()`) or a (module, inputs) pair.",
        )
    device, reset = device_named(workload.device), _reset_of(target)
    if inputs is not None or workload.backend not in (None, "eager") or device.is_accelerator:
        from regressgate.workloads.python.torch_backend import bind

        target = bind(target, inputs, reset, workload)
    return device.attach(FunctionSubject(target, reset, finisher))


def _reset_of(target: object) -> Callable[[], object] | None:
    reset = getattr(target, "reset", None)
    if hasattr(target, "forward") and not _needs_no_arguments(getattr(reset, "forward", reset)):
        return None  # a module's own business, such as a GRU's reset gate
    if reset is not None and not callable(reset):
        raise SettingError("factory", "the `reset` attribute of what it returned must be a function.")
    return reset


def _needs_no_arguments(function: Any) -> bool:
    try:
        inspect.signature(function).bind()
    except (TypeError, ValueError):
        return False
    return True


async def _drain(items: AsyncGenerator[object, None]) -> list[object]:
    return [item async for item in items]


def _ended_children() -> float:
    """A figure that grows whenever a child process ends."""
    if sys.platform == "win32":
        return 0
    import resource

    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_minflt + usage.ru_utime + usage.ru_stime
