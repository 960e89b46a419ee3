"""The operands and kernels of `kind: sparse-matmul`."""

import operator
import warnings
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from regressgate.model.errors import SettingError
from regressgate.workloads.sparse import Layout, Operation, SparseParams

_LAYOUTS = {"csr": torch.sparse_csr, "csc": torch.sparse_csc}


def _sddmm(pattern: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, computed only where `pattern` stores a value."""
    if pattern.layout == torch.strided:
        return (left @ right) * (pattern != 0)
    result: Tensor = torch.sparse.sampled_addmm(pattern, left, right, beta=0)
    return result


_KERNELS: dict[Operation, Callable[..., Tensor]] = {
    "matmul": operator.matmul,
    "matvec": torch.mv,
    "add": operator.add,
    "multiply": operator.mul,
    "sddmm": _sddmm,
}


class SparseOp(torch.nn.Module):
    """One kernel as a module, which is what a `backend` takes."""

    def __init__(self, op: Operation) -> None:
        super().__init__()
        self.function = _KERNELS[op]

    def forward(self, *operands: Tensor) -> Tensor:
        return self.function(*operands)


def build(params: SparseParams, device: torch.device) -> tuple[SparseOp, tuple[Tensor, ...]]:
    """The module and its inputs, once torch has shown that it has this combination."""
    warnings.filterwarnings("ignore", "Sparse .* tensor support is in beta state")
    kernel = SparseOp(params.op).eval()
    _try_small(kernel, params, device)
    return kernel, operands(params)


def operands(params: SparseParams) -> tuple[Tensor, ...]:
    """The kernel's inputs, with the same values in the same places whatever the layouts."""
    generator = torch.Generator().manual_seed(params.seed)
    m, k, n = (*params.shape, params.shape[0])[:3]
    left, right = params.layouts
    dtype: torch.dtype = getattr(torch, params.dtype)

    def sparse(rows: int, columns: int, layout: Layout) -> Tensor:
        stored = round(rows * columns * (1 - params.sparsity))
        # Distinct places in order, with no need of memory for the dense matrix.
        draws = torch.randint(rows * columns - stored + 1, (stored,), generator=generator)
        places = draws.sort().values + torch.arange(stored)
        indices = torch.stack((places // columns, places % columns))
        matrix = torch.sparse_coo_tensor(
            indices, dense(stored), (rows, columns), is_coalesced=True, check_invariants=False
        )
        if layout == "coo":
            return matrix
        return matrix.to_dense() if layout == "dense" else matrix.to_sparse(layout=_LAYOUTS[layout])

    def dense(*shape: int) -> Tensor:
        # All positive: no sum cancels, so results agree between CPUs to the last few digits.
        if dtype.is_floating_point or dtype.is_complex:
            return torch.rand(shape, dtype=dtype, generator=generator) + 0.5
        return torch.randint(1, 10, shape, dtype=dtype, generator=generator)

    if params.op == "sddmm":
        return sparse(m, n, left), dense(m, k), dense(k, n)
    if params.op == "matvec":
        return sparse(m, k, left), dense(k)
    return sparse(m, k, left), sparse(*((k, n) if params.op == "matmul" else (m, k)), right)


def _try_small(kernel: SparseOp, params: SparseParams, device: torch.device) -> None:
    """Run the combination on a few values, against dense torch."""
    what = f"{params.op} of {' and '.join(params.layouts)} {params.dtype} tensors on {device.type}"
    try:
        small = operands(replace(params, shape=(5, 4), sparsity=0.5))
        result = kernel(*(operand.to(device) for operand in small)).cpu().to_dense()
    except (RuntimeError, NotImplementedError) as error:
        reason = str(error).split("\n")[0].split(". ")[0][:200]
        raise SettingError(
            "params.layout",
            f"torch {torch.__version__} has no {what} ({reason}). Choose another layout or dtype.",
        ) from None
    expected = kernel(*(operand.to_dense() for operand in small))
    if not torch.allclose(result, expected, rtol=0.05):  # loose enough for bfloat16
        raise SettingError(
            "params.layout",
            f"torch {torch.__version__} gives a wrong result for {what}. Choose another layout.",
        )
