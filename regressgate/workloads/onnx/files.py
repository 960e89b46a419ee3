"""The files of an ONNX workload: in the project, or in the cache of Hugging Face's client."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from typing import Any

from regressgate.model.errors import SettingError, suggest
from regressgate.workloads.onnx import OnnxParams

_MODEL = "params.model"


def check_files(params: OnnxParams, root: Path) -> None:
    """Every file is there, or is now downloaded, so that no worker waits for the network."""
    if params.inputs:
        _require(root / params.inputs, root, "params.inputs")
    if not params.model:
        return
    if params.repo:
        for name in _external_data(_from_hub(params, params.model)):
            _from_hub(params, str(PurePosixPath(params.model).parent / name))
        return
    model = _require(root / params.model, root, _MODEL)
    for name in _external_data(model):
        if not (model.parent / name).is_file():
            raise SettingError(
                _MODEL, f"{params.model} keeps its weights in {name}. Put that file beside it."
            )


def local_files(params: OnnxParams, root: Path) -> tuple[str, ...]:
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
    tensors = []
    for graph in graphs(top) if top is not None else ():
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
    hint = f" {suggest(path.name, near)}" if near else ""
    raise SettingError(key, f"there is no file {shown.as_posix()}. Paths start at the project root.{hint}")


def _from_hub(params: OnnxParams, name: str) -> Path:
    """A cached file is used as it is, so that both sides and all workers run the same model."""
    if not find_spec("huggingface_hub"):
        raise SettingError("params.repo", "it needs one more package: pip install huggingface_hub")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repo = params.repo or ""
    try:
        cached = try_to_load_from_cache(repo, name, revision=params.revision)
        return Path(
            cached if isinstance(cached, str) else hf_hub_download(repo, name, revision=params.revision)
        )
    except Exception as error:  # its errors have no common base, and change with its HTTP library
        reason = str(error).strip().partition("\n")[0]
        raise SettingError(
            "params.repo",
            f"cannot get {name} from {repo}: {reason} Check both names, the network, and HF_TOKEN if the "
            "repository is private.",
        ) from None
