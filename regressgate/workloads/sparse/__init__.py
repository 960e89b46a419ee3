"""`kind: sparse-matmul`: torch's sparse kernels on seeded random tensors."""

from dataclasses import dataclass
from typing import Literal

from regressgate.model.errors import SettingError
from regressgate.model.fields import Count, Fraction, Natural
from regressgate.model.subject import Site, Subject
from regressgate.workloads import Kind

Layout = Literal["csr", "csc", "coo", "dense"]
Operation = Literal["matmul", "matvec", "add", "multiply", "sddmm"]
Dtype = Literal["float32", "float64", "float16", "bfloat16", "complex64", "complex128", "int32", "int64"]

_ONE_SPARSE_OPERAND = ("matvec", "sddmm")


@dataclass(frozen=True)
class SparseParams:
    """The left operand is m x k. In a product the right one is k x n."""

    shape: tuple[Count, ...] = (512, 512)  # [m, k] or [m, k, n]; n defaults to m
    sparsity: Fraction = 0.9  # the share of zeros
    op: Operation = "matmul"
    layout: Layout | tuple[Layout, ...] = "csr"  # of both operands, or [left, right]
    dtype: Dtype = "float32"
    seed: Natural = 0

    def __post_init__(self) -> None:
        product = self.op in ("matmul", "sddmm")
        if len(self.shape) not in ((2, 3) if product else (2,)):
            forms = "[m, k] or [m, k, n]" if product else "[rows, columns]"
            raise SettingError("params.shape", f"for {self.op}, write it as {forms}.")
        if not isinstance(self.layout, str):
            if len(self.layout) != 2:
                raise SettingError("params.layout", "write one layout, or two as in [csr, dense].")
            if self.op in _ONE_SPARSE_OPERAND and self.layout[1] != "dense":
                raise SettingError("params.layout", f"{self.op} has one sparse operand. Write one layout.")
        if self.seed >= 2**63:
            raise SettingError("params.seed", "it must be below 2**63.")

    @property
    def layouts(self) -> tuple[Layout, Layout]:
        if not isinstance(self.layout, str):
            return (self.layout[0], self.layout[1])
        return (self.layout, "dense" if self.op in _ONE_SPARSE_OPERAND else self.layout)


def _open(site: Site) -> Subject:
    import torch

    from regressgate.workloads.python.function import open_function
    from regressgate.workloads.sparse.kernels import build

    workload = site.workload
    return open_function(lambda: build(workload.params, torch.device(workload.device)), workload)


KIND = Kind(
    open=_open,
    profilers=("torch", "nsys", "cprofile", "none"),
    params=SparseParams,
    takes=("backend", "device"),
    preload=("torch",),
)
