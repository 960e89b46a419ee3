import itertools

import numpy as np
import pytest
import scipy.sparse
import torch

from regressgate.model.errors import SettingError
from regressgate.workloads.sparse import SparseParams
from regressgate.workloads.sparse.kernels import operands

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* beta state")

LAYOUTS = ("csr", "csc", "coo", "dense")
ORACLES = {
    "matmul": lambda a, b: a @ b,
    "add": lambda a, b: a + b,
    "multiply": lambda a, b: a.multiply(b),
    "matvec": lambda a, x: a @ x.T,
    "sddmm": lambda pattern, a, b: (a @ b).multiply(pattern != 0),
}


@pytest.mark.parametrize("op", ORACLES)
def test_each_layout_agrees_with_scipy_or_is_refused_in_plain_words(bench, op):
    common = {"op": op, "shape": (20, 13), "sparsity": 0.7, "dtype": "float64"}
    dense = operands(SparseParams(layout="dense", **common))
    expected = ORACLES[op](*(scipy.sparse.csr_matrix(one.numpy()) for one in dense)).toarray().squeeze()
    worked = []
    for layout in LAYOUTS if op in ("matvec", "sddmm") else itertools.product(LAYOUTS, repeat=2):
        try:
            subject = bench.open("sparse-matmul", {"layout": layout, **common})
        except SettingError as error:
            # Not a wrong result, which has the same key and no error of torch's behind it.
            assert (error.key, isinstance(error.__context__, RuntimeError)) == ("params.layout", True)
            assert op in error.problem
        else:
            np.testing.assert_allclose(subject.call().to_dense(), expected, rtol=1e-12)
            worked.append(layout)
    assert {"csr", ("csr", "csr")} & set(worked)


@pytest.mark.parametrize(("sparsity", "stored"), [(0, 600), (0.9, 60), (1, 0)])
def test_sparsity_is_exact_and_the_default_is_csr_by_csr(sparsity, stored):
    left, right = operands(SparseParams(shape=(20, 30), sparsity=sparsity))
    assert left.layout == right.layout == torch.sparse_csr
    assert (left.shape, right.shape) == ((20, 30), (30, 20))
    assert left.to_dense().count_nonzero() == right.to_dense().count_nonzero() == stored


def test_the_seed_alone_decides_the_values():
    first, again, other = (
        operands(SparseParams(shape=(9, 9), seed=seed))[0].to_dense() for seed in (1, 1, 2)
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_a_matrix_too_large_to_be_dense_can_be_made():
    left, _ = operands(SparseParams(shape=(10**6, 10**6), sparsity=1 - 1e-9, op="matvec"))
    assert len(left.values()) == 1000


def test_a_combination_that_torch_lacks_names_the_setting(bench, refused):
    with refused("params.layout", foreign=r"(?<=torch )\S+|(?<=on cpu \().*(?=\))"):
        bench.open("sparse-matmul", {"layout": ("coo", "csc")})


@pytest.mark.parametrize(
    "params",
    [
        {"shape": (4,)},
        {"shape": (4, 4, 4), "op": "add"},
        {"layout": ("csr",)},
        {"layout": ("csr", "csr"), "op": "matvec"},
    ],
)
def test_settings_that_contradict_each_other_are_refused(refused, params):
    with refused(f"params.{next(iter(params))}"):
        SparseParams(**params)


def test_a_backend_gets_a_module_and_the_operands(bench):
    def backend(module, left, right):
        assert isinstance(module, torch.nn.Module)
        return module(left.to_dense(), right.to_dense())

    params = {"shape": (8, 8), "sparsity": 0.5}
    through = bench.open("sparse-matmul", params, backend=backend).call()
    torch.testing.assert_close(through, bench.open("sparse-matmul", params).call().to_dense())
