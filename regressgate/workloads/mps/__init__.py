"""`kind: mps-expectation`: a quantum circuit on a matrix-product state, and one expectation value."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

from regressgate.model.errors import SettingError
from regressgate.model.fields import Between, Count, Fraction, Natural
from regressgate.model.subject import Site, Subject
from regressgate.workloads import Kind

Term = tuple[float, dict[int, str]]
"""A weight, and the Pauli matrix (X, Y or Z) on each qubit that has one."""

_FACTOR = re.compile(r"([IXYZ])([0-9]{1,9})")


@dataclass(frozen=True)
class MpsParams:
    """The circuit, how far its state is truncated, and what is measured."""

    qubits: Annotated[int, Between(2)] = 16
    layers: Natural = 8
    bond: Count = 32  # singular values kept at each bond, at most
    cut_ratio: Fraction = 1e-12  # singular values below this share of the largest are dropped
    seed: Natural = 0
    circuit: Literal["brickwall_cnot"] = "brickwall_cnot"
    observable: Literal["ring_xz"] | Mapping[str, float] = "ring_xz"  # or weights, as {"X0 Z1": 0.5}
    dtype: Literal["complex128", "complex64"] = "complex128"

    def __post_init__(self) -> None:
        if not self.terms():
            raise SettingError("params.observable", 'it has no term. Write ring_xz, or {"X0 Z1": 0.5}.')

    def terms(self) -> list[Term]:
        if isinstance(self.observable, str):
            return [(1.0, {i: "X", (i + 1) % self.qubits: "Z"}) for i in range(self.qubits)]
        return [(weight, _parse(text, self.qubits)) for text, weight in self.observable.items()]


def _parse(text: str, qubits: int) -> dict[int, str]:
    """`X0 Z3`, or one letter for each qubit, as in `XIIZ`."""
    key = f"params.observable.{text}"
    letters = "".join(text.upper().split())
    if re.fullmatch(f"[IXYZ]{{{qubits}}}", letters):
        factors = list(enumerate(letters))
    elif re.fullmatch(f"({_FACTOR.pattern})+", letters):
        factors = [(int(qubit), letter) for letter, qubit in _FACTOR.findall(letters)]
    else:
        raise SettingError(key, f"write a Pauli term as 'X0 Z1', or as {qubits} letters from I, X, Y and Z.")
    if len(dict(factors)) < len(factors):
        raise SettingError(key, "it names a qubit twice. Give each qubit one Pauli matrix.")
    if max(factors)[0] >= qubits:
        raise SettingError(key, f"there is no qubit {max(factors)[0]}. They run from 0 to {qubits - 1}.")
    return {qubit: letter for qubit, letter in factors if letter != "I"}


def _open(site: Site) -> Subject:
    import torch

    from regressgate.workloads.mps.simulator import prepare
    from regressgate.workloads.python.function import open_function

    workload = site.workload
    return open_function(lambda: prepare(workload.params, torch.device(workload.device)), workload)


KIND = Kind(
    open=_open,
    profilers=("torch", "nsys", "cprofile", "none"),
    params=MpsParams,
    takes=("device",),
    preload=("torch",),
)
