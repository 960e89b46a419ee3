import numpy as np
import pytest
import torch
from scipy.linalg import expm

from regressgate.workloads.mps import MpsParams
from regressgate.workloads.mps.simulator import angles, brickwall_cnot, evolve

PAULI = {"X": np.array([[0, 1], [1, 0]]), "Y": np.array([[0, -1j], [1j, 0]]), "Z": np.diag([1, -1])}


def apply(matrix, state, qubit):
    return np.moveaxis(np.tensordot(matrix, state, (1, qubit)), 0, qubit)


def state_vector(params):
    state = np.zeros((2,) * params.qubits, complex)
    state.flat[0] = 1
    for layer, row in enumerate(angles(params)):
        for qubit, (y, z) in enumerate(row):
            state = apply(expm(-0.5j * z * PAULI["Z"]) @ expm(-0.5j * y * PAULI["Y"]), state, qubit)
        for control in range(layer % 2, params.qubits - 1, 2):
            flipped = apply(PAULI["X"], apply(np.diag([0, 1]), state, control), control + 1)
            state = apply(np.diag([1, 0]), state, control) + flipped
    return state


def measure(state, factors):
    ket = state
    for qubit, letter in factors:
        ket = apply(PAULI[letter], ket, qubit)
    return np.vdot(state, ket).real


def ring(state):
    return sum(measure(state, [(i, "X"), ((i + 1) % state.ndim, "Z")]) for i in range(state.ndim))


@pytest.mark.parametrize("cut_ratio", [0, 1e-12])
@pytest.mark.parametrize(("qubits", "layers"), [(2, 3), (3, 0), (3, 4), (7, 9), (12, 14)])
def test_ring_xz_agrees_with_a_state_vector_when_nothing_is_cut(bench, qubits, layers, cut_ratio):
    params = {"qubits": qubits, "layers": layers, "bond": 64, "cut_ratio": cut_ratio, "seed": 42}
    expected = ring(state_vector(MpsParams(**params)))
    assert bench.open("mps-expectation", params).call() == pytest.approx(expected, abs=1e-10)


def test_the_users_own_pauli_terms_agree_with_a_state_vector(bench):
    params = {"qubits": 5, "layers": 6, "observable": {"y0 Z3": 0.5, "IXYIZ": -2.0, "I0": 3.0}}
    state = state_vector(MpsParams(**params))
    expected = 0.5 * measure(state, [(0, "Y"), (3, "Z")]) - 2 * measure(state, [(1, "X"), (2, "Y"), (4, "Z")])
    assert bench.open("mps-expectation", params).call() == pytest.approx(expected + 3, abs=1e-10)


@pytest.mark.parametrize("cut", [{"bond": 6}, {"cut_ratio": 0.05}])
def test_truncation_keeps_its_limits_and_the_value_is_that_of_the_truncated_state(bench, cut):
    settings = {"qubits": 8, "layers": 10, **cut}
    params = MpsParams(**settings)
    state = evolve(brickwall_cnot(params), params, torch.device("cpu"))
    assert 1 < max(map(len, state.lambdas)) <= min(params.bond, 15)
    assert all(values[-1].real >= params.cut_ratio * values[0].real for values in state.lambdas)
    vector = np.ones(1)
    for gamma, values in zip(state.gammas, state.lambdas[1:], strict=True):
        vector = np.tensordot(vector, (gamma * values).numpy(), 1)
    vector = vector[..., 0] / np.linalg.norm(vector)
    assert abs(np.vdot(vector, state_vector(params))) > 0.9
    assert bench.open("mps-expectation", settings).call() == pytest.approx(ring(vector), abs=1e-10)


def test_single_precision_is_close(bench):
    params = {"qubits": 6, "layers": 6, "dtype": "complex64"}
    expected = ring(state_vector(MpsParams(**params)))
    assert bench.open("mps-expectation", params).call() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("term", ["X0 Z4", "X0 Z0", "XZ", "Q1"])
def test_a_bad_pauli_term_is_explained(refused, term):
    with refused(f"params.observable.{term}"):
        MpsParams(qubits=4, observable={term: 1.0})
