"""`kind: onnx`: a model under ONNX Runtime, from the project's files or Hugging Face's cache."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from regressgate.model.errors import SettingError, suggest
from regressgate.model.fields import Natural
from regressgate.model.subject import Site, Subject
from regressgate.model.workload import Workload
from regressgate.workloads import Kind

_MODEL = "params.model"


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
    """Also downloads the model, so that no worker waits for the network."""
    _without_telemetry()  # the fork server inherits it
    params: OnnxParams = workload.params
    if missing := [name for name in ("onnx", "onnxruntime") if not find_spec(name)]:
        raise SettingError("kind", f"onnx workloads need more packages: pip install {' '.join(missing)}")
    if bool(params.model) == bool(workload.factory):
        raise SettingError(_MODEL, "give either `params.model` or a `factory` that returns a model.")
    if params.args and not workload.factory:
        raise SettingError("params.args", "they are passed to a `factory`, and there is none.")
    if params.inputs:
        _require(root / params.inputs, root, "params.inputs")
    if not params.model:
        return
    model = model_path(params, root)
    for name in _external_data(model):
        if params.repo:
            _from_hub(params, str(PurePosixPath(params.model).parent / name))
        elif not (model.parent / name).is_file():
            problem = f"{params.model} keeps its weights in {name}. Put that file beside it."
            raise SettingError(_MODEL, problem)


def _local_files(workload: Workload, root: Path) -> tuple[str, ...]:
    params: OnnxParams = workload.params
    names = [params.inputs] if params.inputs else []
    if params.model and not params.repo:
        model = Path(params.model)
        weights = _external_data(root / model) if (root / model).is_file() else []
        names += [params.model, *((model.parent / name).as_posix() for name in weights)]
    return tuple(names)


def model_path(params: OnnxParams, root: Path) -> Path:
    name = params.model or ""
    return _from_hub(params, name) if params.repo else _require(root / name, root, _MODEL)


def read_graph(model: Path | bytes) -> Any:
    """The model's graph, without external weights. None for ONNX Runtime's own `.ort` format."""
    import onnx
    from google.protobuf.message import DecodeError

    data = model if isinstance(model, bytes) else model.read_bytes()
    if data[4:8] == b"ORTM":
        return None
    if data.startswith(b"version https://git-lfs"):
        raise SettingError(_MODEL, "the file is a Git LFS pointer, not the model. Run `git lfs pull`.")
    try:
        proto = onnx.load_model_from_string(data)
    except DecodeError:
        proto = onnx.ModelProto()
    if not proto.HasField("graph"):
        raise SettingError(_MODEL, "it is not an ONNX model, or it is cut short. Export or fetch it again.")
    return proto.graph


def graphs(graph: Any) -> Iterator[Any]:
    """The graph, and the bodies of its If, Loop and Scan nodes."""
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("g"):
            yield from graphs(attribute.g)


def _external_data(model: Path) -> list[str]:
    top = read_graph(model)
    if top is None:
        return []
    tensors = []
    for graph in graphs(top):
        tensors += [*graph.initializer, *(attribute.t for node in graph.node for attribute in node.attribute)]
    names = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    for name in names:
        if Path(name).anchor or ".." in Path(name).parts:
            raise SettingError(_MODEL, f"its weights are at {name}, outside its folder. Save it again.")
    return sorted(names)


def _require(path: Path, root: Path, key: str) -> Path:
    if path.is_file():
        return path
    near = [file.name for file in path.parent.glob("*") if file.suffix == path.suffix and file.is_file()]
    shown = path.relative_to(root) if path.is_relative_to(root) else path
    suggestion = f" {suggest(path.name, near)}" if near else ""
    raise SettingError(
        key, f"there is no file {shown.as_posix()}. Paths start at the project root.{suggestion}"
    )


def _from_hub(params: OnnxParams, name: str) -> Path:
    """The file in Hugging Face's cache. One that is there is kept, so all workers run the same model."""
    if not find_spec("huggingface_hub"):
        raise SettingError("params.repo", "it needs one more package: pip install huggingface_hub")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repo = params.repo or ""
    try:
        cached = try_to_load_from_cache(repo, name, revision=params.revision)
        if isinstance(cached, str):
            return Path(cached)
        return Path(hf_hub_download(repo, name, revision=params.revision))
    except Exception as error:  # its errors have no common base, and change with its HTTP library
        reason = str(error).strip().partition("\n")[0]
        raise SettingError(
            "params.repo",
            f"cannot get {name} from {repo}: {reason} Check both names, the network, and HF_TOKEN if the "
            "repository is private.",
        ) from None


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
    files=_local_files,
)
