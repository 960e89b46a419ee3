"""`kind: onnx`: a model under ONNX Runtime."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from regressgate.model.errors import SettingError
from regressgate.model.fields import Natural
from regressgate.model.subject import Site, Subject
from regressgate.model.workload import Workload
from regressgate.workloads import Kind


@dataclass(frozen=True)
class OnnxParams:
    """The model, its inputs and the session's options."""

    model: str | None = None  # a path from the project root, or a file in `repo`
    repo: str | None = None  # on Hugging Face, as owner/name
    revision: str | None = None  # of `repo`
    args: Mapping[str, Any] = field(default_factory=dict)  # for the workload's `factory`
    dims: Mapping[str, Natural] = field(default_factory=dict)  # sizes of symbolic dimensions
    inputs: str | None = None  # an .npz file; the inputs that it lacks are generated
    seed: Natural = 0
    providers: tuple[str, ...] = ("CPUExecutionProvider",)
    optimization: Literal["none", "basic", "extended", "all"] = "all"

    def __post_init__(self) -> None:
        if self.repo and not self.model:
            raise SettingError("params.repo", "also name its file, as in `model: onnx/model.onnx`.")
        if self.revision and not self.repo:
            raise SettingError("params.revision", "it is a revision of `repo`, which is not set.")
        if not self.providers:
            raise SettingError("params.providers", "name at least one, such as CPUExecutionProvider.")


def _without_telemetry() -> None:
    # Its import would otherwise start an uploader: a thread that does not survive a fork, and adds noise.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def _check(workload: Workload, root: Path) -> None:
    _without_telemetry()  # the fork server inherits it
    params: OnnxParams = workload.params
    if missing := [name for name in ("onnx", "onnxruntime") if not find_spec(name)]:
        raise SettingError("kind", f"onnx workloads need more packages: pip install {' '.join(missing)}")
    if bool(params.model) == bool(workload.factory):
        raise SettingError("params.model", "give either `params.model` or a `factory` that returns a model.")
    if params.args and not workload.factory:
        raise SettingError("params.args", "they are passed to a `factory`, and there is none.")
    from regressgate.workloads.onnx.files import check_files

    check_files(params, root)


def _files(workload: Workload, root: Path) -> tuple[str, ...]:
    from regressgate.workloads.onnx.files import local_files

    return local_files(workload.params, root)


def _open(site: Site) -> Subject:
    _without_telemetry()
    from regressgate.workloads.onnx.session import open_model

    return open_model(site)


KIND = Kind(
    open=_open,
    profilers=("onnxruntime", "nsys", "none"),
    params=OnnxParams,
    takes=("factory",),
    preload=("numpy", "numpy.random", "onnx", "onnxruntime"),
    check=_check,
    files=_files,
)
