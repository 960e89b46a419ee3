"""`kind: executorch`: a torch module, exported and run on the ExecuTorch runtime."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from regressgate.model.errors import SettingError
from regressgate.model.subject import Site, Subject
from regressgate.model.workload import Workload
from regressgate.workloads import Kind


@dataclass(frozen=True)
class ExecutorchParams:
    delegate: Literal["portable", "xnnpack"] = "portable"
    args: Mapping[str, Any] = field(default_factory=dict)  # for the workload's `factory`


def _check(workload: Workload, root: Path) -> None:
    if not find_spec("executorch"):
        raise SettingError("kind", "executorch workloads need one more package: pip install executorch")


def _open(site: Site) -> Subject:
    from regressgate.workloads.executorch.program import open_program

    return open_program(site)


KIND = Kind(
    open=_open,
    profilers=("etdump", "nsys", "none"),
    params=ExecutorchParams,
    takes=("factory",),
    needs=("factory",),
    preload=("torch", "executorch.extension.pybindings.portable_lib"),
    check=_check,
)
