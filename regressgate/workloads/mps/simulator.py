"""A matrix-product-state simulator in Vidal's form.

The state is `lambda[0] Gamma[0] lambda[1] ... Gamma[n-1] lambda[n]`. Each Gamma has the axes (left bond,
qubit, right bond), and each lambda holds the Schmidt values of its bond.
"""

import math
import random
from collections.abc import Callable

import torch
from torch import Tensor

from regressgate.workloads.mps import MpsParams, Term

Gate = tuple[int, Tensor]
"""A qubit, and a 2 x 2 matrix on it or a 4 x 4 matrix on it and the next."""

_PAULI: dict[str, list[list[complex]]] = {
    "X": [[0, 1], [1, 0]],
    "Y": [[0, -1j], [1j, 0]],
    "Z": [[1, 0], [0, -1]],
}


class VidalState:
    """The Gammas and lambdas of a chain, which starts as |0...0>."""

    def __init__(self, qubits: int, dtype: torch.dtype, device: torch.device) -> None:
        zero = torch.tensor([[[1], [0]]], dtype=dtype, device=device)
        self.gammas = [zero] * qubits
        self.lambdas = [torch.ones(1, dtype=dtype, device=device)] * (qubits + 1)  # real, but cast once

    def apply_one(self, qubit: int, gate: Tensor) -> None:
        self.gammas[qubit] = gate @ self.gammas[qubit]

    def apply_two(self, qubit: int, gate: Tensor, bond: int, cut_ratio: float) -> None:
        """Join the pair, apply the gate, and split it again, keeping the largest Schmidt values."""
        before, middle, after = self.lambdas[qubit : qubit + 3]
        rows, columns = before.shape[0], after.shape[0]
        before = before.view(-1, 1, 1)
        left = (before * self.gammas[qubit] * middle).reshape(2 * rows, -1)
        right = (self.gammas[qubit + 1] * after).reshape(-1, 2 * columns)
        pair = torch.bmm(gate.expand(rows, 4, 4), torch.mm(left, right).view(rows, 4, columns))
        u, values, vh = torch.linalg.svd(pair.view(2 * rows, 2 * columns), full_matrices=False)
        largest = values[:bond].tolist()
        # Never keep a zero, or what rounding made of one: the next gate divides by these values.
        floor = largest[0] * max(cut_ratio, torch.finfo(values.dtype).eps)
        largest = [value for value in largest if value >= floor]
        kept, norm = len(largest), math.hypot(*largest)
        self.lambdas[qubit + 1] = after.new_tensor([value / norm for value in largest])
        self.gammas[qubit] = u[:, :kept].reshape(rows, 2, kept) / before
        self.gammas[qubit + 1] = vh[:kept].reshape(kept, 2, columns) / after

    def expectation(self, terms: list[Term], paulis: dict[str, Tensor]) -> float:
        """The sum of the terms. It contracts the whole chain: truncation leaves it only nearly canonical."""
        sites = [(g * after).contiguous() for g, after in zip(self.gammas, self.lambdas[1:], strict=True)]
        edge = sites[0].new_ones(1, 1)
        from_left, from_right = [edge], [edge]
        for site in sites:
            from_left.append(_extend_left(from_left[-1], site, site))
        for site in reversed(sites):
            from_right.append(_extend_right(from_right[-1], site))
        from_right.reverse()
        total = edge.new_zeros(())
        for weight, factors in terms:
            first, last = min(factors, default=0), max(factors, default=0)
            block = from_left[first]
            for qubit in range(first, last + 1):
                site = sites[qubit]
                block = _extend_left(block, site, paulis[factors[qubit]] @ site if qubit in factors else site)
            total += weight * (block * from_right[last + 1]).sum()
        return float((total / from_left[-1][0, 0]).real)


def _extend_left(block: Tensor, bra: Tensor, ket: Tensor) -> Tensor:
    """A block has the axes (bra's bond, ket's bond). Add the site on its right."""
    left, _, right = ket.shape
    half = torch.mm(block, ket.reshape(left, -1)).view(-1, right)
    return torch.mm(bra.view(-1, right).mH, half)


def _extend_right(block: Tensor, site: Tensor) -> Tensor:
    left, _, right = site.shape
    half = torch.mm(site.view(-1, right).conj(), block).view(left, -1)
    return torch.mm(half, site.view(left, -1).T)


def angles(params: MpsParams) -> list[list[tuple[float, float]]]:
    """The RY and RZ angle of each qubit in each layer. Python's generator is the same everywhere."""
    draw = random.Random(params.seed).random
    layers, qubits = range(params.layers), range(params.qubits)
    return [[(math.tau * draw(), math.tau * draw()) for _ in qubits] for _ in layers]


def brickwall_cnot(params: MpsParams) -> list[Gate]:
    """The circuit, with each pair's rotations and CNOT fused into one gate."""
    halves = torch.tensor(angles(params), dtype=torch.float64).view(params.layers, params.qubits, 2) / 2
    cos, sin, phase = halves[..., 0].cos(), halves[..., 0].sin(), (1j * halves[..., 1]).exp()
    rotations = torch.stack((cos / phase, -sin / phase, sin * phase, cos * phase), -1).unflatten(-1, (2, 2))
    products = rotations[:, :-1, :, None, :, None] * rotations[:, 1:, None, :, None, :]
    fused = products.flatten(2, 3).flatten(3, 4)[:, :, [0, 1, 3, 2]]  # a CNOT swaps |10> and |11>
    gates: list[Gate] = []
    for layer in range(params.layers):
        start = layer % 2
        if start:
            gates.append((0, rotations[layer, 0]))
        gates += [(qubit, fused[layer, qubit]) for qubit in range(start, params.qubits - 1, 2)]
        if (params.qubits - start) % 2:
            gates.append((params.qubits - 1, rotations[layer, -1]))
    return gates


def evolve(gates: list[Gate], params: MpsParams, device: torch.device) -> VidalState:
    state = VidalState(params.qubits, getattr(torch, params.dtype), device)
    for qubit, gate in gates:
        if gate.shape[0] == 2:
            state.apply_one(qubit, gate)
        else:
            state.apply_two(qubit, gate, params.bond, params.cut_ratio)
    return state


def prepare(params: MpsParams, device: torch.device) -> Callable[[], float]:
    """The function to time: it runs the circuit from |0...0> and returns the expectation value."""
    dtype = getattr(torch, params.dtype)
    gates = [(qubit, gate.to(device, dtype)) for qubit, gate in brickwall_cnot(params)]
    paulis = {name: torch.tensor(rows, dtype=dtype, device=device) for name, rows in _PAULI.items()}
    terms = params.terms()

    def simulate() -> float:
        with torch.inference_mode():
            return evolve(gates, params, device).expectation(terms, paulis)

    return simulate
