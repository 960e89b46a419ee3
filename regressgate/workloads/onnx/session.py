"""An ONNX Runtime session as a subject."""

import shutil
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime

from regressgate.model.errors import SettingError, WorkloadError
from regressgate.model.subject import Site
from regressgate.profilers.onnxruntime import OnnxSubject, ProfiledSession
from regressgate.workloads.onnx import OnnxParams
from regressgate.workloads.onnx.files import model_path, read_graph
from regressgate.workloads.onnx.inputs import make_feed
from regressgate.workloads.python.factory import call_factory

_LEVELS = {
    "none": onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL,
}


class _Model(OnnxSubject):
    def __init__(self, model: Path | bytes, site: Site) -> None:
        self._model = model
        self._params: OnnxParams = site.workload.params
        self._threads = site.workload.threads
        self._providers = _providers(self._params)
        self.accelerator = _accelerator(self._providers[0])
        self.external = self.accelerator is not None
        session = self._session(self._params.optimization, None)
        declared = session.get_inputs(), session.get_overridable_initializers()
        self._feed = make_feed(*declared, lambda: read_graph(model), self._params, site.root)
        self._names = [output.name for output in session.get_outputs()]
        self._run = self._runner(session)

    def call(self) -> object:
        return dict(zip(self._names, self._run(), strict=True))

    def profiled_session(self, prefix: Path, *, optimised: bool = True) -> ProfiledSession:
        session = self._session(self._params.optimization if optimised else "none", prefix)
        return ProfiledSession(self._runner(session), lambda: Path(session.end_profiling()))

    def _runner(self, session: Any) -> Callable[[], Any]:
        return partial(_run, session, self._names, self._feed)

    def _session(self, optimization: str, profile_prefix: Path | None) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads
        options.inter_op_num_threads = 1
        options.graph_optimization_level = _LEVELS[optimization]
        # The timed and the profiled session take turns, and the idle one's threads must not spin.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if profile_prefix:
            options.enable_profiling = True
            options.profile_file_prefix = str(profile_prefix)
        model = self._model if isinstance(self._model, bytes) else str(self._model)
        try:
            session = onnxruntime.InferenceSession(model, options, self._providers, enable_fallback=False)
        except Exception as error:  # its errors have no common base
            raise WorkloadError(f"ONNX Runtime cannot load the model: {error}") from None
        for provider in self._providers:
            if provider not in session.get_providers():
                raise SettingError(
                    "params.providers",
                    f"{provider} did not start, and the model would have run on the CPU. Check its device, "
                    "driver and libraries.",
                )
        return session


def open_model(site: Site) -> OnnxSubject:
    workload = site.workload
    if not workload.factory:
        return _Model(model_path(workload.params, site.root), site)
    made = call_factory(workload, workload.params.args, "params.args")
    if hasattr(made, "SerializeToString"):
        made = made.SerializeToString()
    if not isinstance(made, bytes | str | Path):
        raise SettingError(
            "factory", f"it returned {type(made).__name__}. Return an onnx.ModelProto, its bytes or its path."
        )
    return _Model(made if isinstance(made, bytes) else site.root / made, site)


def _run(session: Any, names: list[str], feed: dict[str, Any]) -> Any:
    try:
        return session.run(names, feed)
    except Exception as error:  # its errors have no common base
        raise WorkloadError(
            f"The model failed on its inputs. Check `params.dims`, or give real ones in `params.inputs`."
            f"\n{error}"
        ) from None


def _accelerator(provider: str) -> str | None:
    """A session does not name its device. NVIDIA's driver does, and other devices go by their provider."""
    if provider.startswith(("CPU", "Xnnpack", "Dnnl", "ACL")):
        return None
    if provider.startswith(("CUDA", "Tensorrt", "NvTensorRT")) and (program := shutil.which("nvidia-smi")):
        query = [program, "--query-gpu=name", "--format=csv,noheader"]
        answer = subprocess.run(query, capture_output=True, text=True, check=False)
        if answer.returncode == 0:
            return " + ".join(sorted(set(answer.stdout.splitlines()))) or provider
    return provider


def _providers(params: OnnxParams) -> list[str]:
    """Full names, from ones such as `cuda`."""
    available = onnxruntime.get_available_providers()
    by_name = {name.lower().removesuffix("executionprovider"): name for name in available}
    providers = []
    for name in params.providers:
        provider = by_name.get(name.lower().removesuffix("executionprovider"))
        if provider is None:
            raise SettingError(
                "params.providers",
                f"this build of ONNX Runtime has no {name}; it has {', '.join(available)}. "
                "For CUDA, install onnxruntime-gpu in place of onnxruntime.",
            )
        providers.append(provider)
    return providers
