"""Runs a torch module or function through the workload's `backend`."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

from regressgate.model.device import device_named
from regressgate.model.errors import SettingError
from regressgate.model.workload import Workload
from regressgate.profilers.clocks import wall_clock_ns
from regressgate.workloads.python.factory import resolve_function

Target = Callable[..., object]


def split_inputs(inputs: object) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Arguments and keywords, from a tuple or list, a mapping or a single value."""
    if isinstance(inputs, Mapping):
        return (), dict(inputs)
    if isinstance(inputs, tuple | list):
        return tuple(inputs), {}
    return (() if inputs is None else (inputs,)), {}


def bind(
    target: Target, inputs: object, reset: Callable[[], object] | None, workload: Workload
) -> tuple[Callable[[], object], float | None]:
    """One iteration, and the time of a first call that compiled it. A function may hold its own `inputs`."""
    backend = workload.backend or "eager"
    args, keywords = device_named(workload.device).place(target, split_inputs(inputs))
    inference = isinstance(target, torch.nn.Module) and not target.training

    def bound(function: Target) -> Callable[[], object]:
        step = partial(function, *args, **keywords)
        return partial(_without_gradients, step) if inference else step

    if backend == "eager":
        return bound(target), None
    if backend == "torch.compile":
        step = bound(_compile(target))
    elif inputs is None:
        raise SettingError(
            "backend",
            f"{backend} is called as function(module, *inputs), so the factory must return a "
            "(module, inputs) pair, and it returned a function.",
        )
    else:
        step = bound(partial(resolve_function("backend", backend), target))
    if reset:
        reset()
    start = wall_clock_ns()
    first = step()
    if backend != "torch.compile" and callable(first):
        step = bound(first)
    return step, wall_clock_ns() - start


def _without_gradients(step: Callable[[], object]) -> object:
    with torch.no_grad():
        return step()


def _compile(target: Target) -> Target:
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # or a pool of processes stays beside us
    return torch.compile(target, options={"cpp.enable_kernel_profile": True})  # fused kernels become rows
