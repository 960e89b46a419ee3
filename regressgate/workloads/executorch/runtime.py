"""An exported program on the ExecuTorch runtime, as a subject."""

from functools import partial
from typing import Any

import torch
from executorch.extension.pybindings import portable_lib
from torch.utils._pytree import tree_leaves

from regressgate.model.errors import SettingError
from regressgate.model.subject import Site
from regressgate.profilers.etdump import ExecutorchSubject, TracedProgram
from regressgate.workloads.executorch.export import exported_program
from regressgate.workloads.python.factory import call_factory
from regressgate.workloads.python.torch_backend import split_inputs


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
    args, keywords = split_inputs(made[1])
    program = exported_program(made[0].eval(), args, keywords, site)
    portable_lib._unsafe_reset_threadpool(workload.threads)  # safe here: no program holds the old pool yet
    return _Program(program, tree_leaves((args, keywords)))
