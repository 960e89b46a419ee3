"""A module exported to an ExecuTorch program, once for each side, and run on its runtime."""

import hashlib
import multiprocessing
import sys
import traceback
from functools import partial
from pathlib import Path
from typing import Any

import torch
from executorch.extension.pybindings import portable_lib
from torch.utils._pytree import tree_leaves, tree_map_only

from regressgate.model.errors import SettingError, WorkloadError
from regressgate.model.subject import Site
from regressgate.profilers.etdump import ExecutorchSubject, TracedProgram
from regressgate.worker.imports import belongs_to
from regressgate.workloads.python.factory import call_factory
from regressgate.workloads.python.torch_backend import split_inputs

_Inputs = tuple[tuple[Any, ...], dict[str, Any]]  # positional, and by keyword


class _Program(ExecutorchSubject):
    def __init__(self, program: bytes, inputs: list[Any]) -> None:
        self.program = program
        self._inputs = inputs
        self._module = portable_lib._load_for_executorch_from_buffer(program)

    def call(self) -> object:
        outputs = self._module.forward(self._inputs)
        return outputs[0] if len(outputs) == 1 else outputs  # as the module itself would return it

    def traced_program(self) -> TracedProgram:
        module = portable_lib._load_for_executorch_from_buffer(self.program, enable_etdump=True)
        return TracedProgram(
            partial(module.forward, self._inputs), lambda path: module.write_etdump_result_to_file(str(path))
        )


def open_program(site: Site) -> ExecutorchSubject:
    workload = site.workload
    made = call_factory(workload, workload.params.args, "params.args")
    if not (isinstance(made, tuple) and len(made) == 2 and isinstance(made[0], torch.nn.Module)):
        raise SettingError(
            "factory",
            f"it returned {type(made).__name__}. Return a (module, inputs) pair, with a torch.nn.Module.",
        )
    inputs = split_inputs(made[1])
    program = _exported_program(made[0].eval(), inputs, site)
    portable_lib._unsafe_reset_threadpool(workload.threads)  # safe here: no program holds the old pool yet
    return _Program(program, tree_leaves(inputs))


def _exported_program(module: torch.nn.Module, inputs: _Inputs, site: Site) -> bytes:
    """The content of the .pte file. It is kept beside the workers' scratch folders, which last one run."""
    kept = site.scratch.parent / f"{_fingerprint(module, inputs, site)}.pte"
    if not kept.exists():
        draft, failure = site.scratch / "program.pte", site.scratch / "export.log"
        job = (module, inputs, site.workload.params.delegate, draft, failure)
        if sys.platform == "linux":  # in a child, so that this worker's heap is like those of the later ones
            child = multiprocessing.get_context("fork").Process(target=_export, args=job)
            child.start()
            child.join()
        else:
            _export(*job)
        if not draft.exists():
            reason = failure.read_text(encoding="utf-8") if failure.exists() else "The exporter crashed."
            raise WorkloadError(f"The module cannot be exported to ExecuTorch. {reason}")
        draft.replace(kept)
    return kept.read_bytes()


def _export(module: torch.nn.Module, inputs: _Inputs, delegate: str, draft: Path, failure: Path) -> None:
    torch.set_num_threads(1)  # a pool of threads does not survive a fork
    try:
        from executorch.exir import to_edge_transform_and_lower

        partitioners = []
        if delegate == "xnnpack":
            from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

            partitioners.append(XnnpackPartitioner())
        edge = to_edge_transform_and_lower(torch.export.export(module, *inputs), partitioner=partitioners)
        draft.write_bytes(edge.to_executorch().buffer)
    except Exception as error:  # whatever the user's module or the exporter raises
        summary = f"{type(error).__name__}: {error}".strip().splitlines()[0]
        failure.write_text(f"{summary}\n{traceback.format_exc()[-6000:]}", encoding="utf-8")


def _fingerprint(module: torch.nn.Module, inputs: object, site: Site) -> str:
    """A hash of all that the program is made from. One folder may hold several revisions in turn."""
    shapes = tree_map_only(torch.Tensor, lambda tensor: (tensor.dtype, tensor.shape), inputs)
    digest = hashlib.sha256(repr((sys.executable, site.root, site.workload, shapes)).encode())
    files = {getattr(loaded, "__dict__", {}).get("__file__") for loaded in list(sys.modules.values())}
    for file in sorted(file for file in files if isinstance(file, str) and file.startswith(str(site.root))):
        if belongs_to(site.root, file):
            digest.update(Path(file).read_bytes())
    for tensor in (*module.parameters(), *module.buffers()):
        digest.update(tensor.detach().contiguous().view(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
