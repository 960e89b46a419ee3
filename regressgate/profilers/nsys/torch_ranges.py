"""An NVTX range round each torch op."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import nvtx
import torch
from torch.utils._python_dispatch import TorchDispatchMode


def op_ranges(*, compiled: bool) -> AbstractContextManager[object]:
    """torch's own ranges where it has CUDA. Elsewhere it refuses to make them, so they are made here."""
    if torch.cuda.is_available():
        return torch.autograd.profiler.emit_nvtx()
    # Under a dispatch mode, compiled code falls back to eager, which is not what is being measured.
    return nullcontext() if compiled else _Ranges()  # type: ignore[no-untyped-call]


class _Ranges(TorchDispatchMode):
    """It sees the outermost ops of this thread, after those such as `linear` have been decomposed."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first op would spend a second importing the compiler

    def __torch_dispatch__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = func._schema.name
        if name.startswith("profiler::_record_function_"):
            if name.endswith("exit"):
                nvtx.pop_range()
            else:
                nvtx.push_range(args[0])
            return func(*args, **kwargs or {})
        nvtx.push_range(name)
        try:
            return func(*args, **kwargs or {})
        finally:
            nvtx.pop_range()
