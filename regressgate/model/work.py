"""Evidence that does not depend on noise: what one iteration does, and what it returns."""

from dataclasses import dataclass

from regressgate.model.profile import Domain, OpId


@dataclass(frozen=True)
class OpWork:
    """One op's work in one iteration. A figure is None when it is unknown, or differs between processes."""

    name: str
    domain: Domain = "cpu"
    calls: int | float | None = None  # a fraction only for a saved trace, divided by its iterations
    elements: int | None = None  # of all tensor inputs; stored values for a sparse one, where known
    flops: int | None = None
    allocated_bytes: int | None = None
    share: float = 0.0  # of the iteration's time, 0 to 1; only a weight, never compared
    free: bool = False  # a view or bookkeeping, whose cost does not grow with its input
    callers: tuple[str, ...] | None = None  # the outermost ops that it runs inside

    @property
    def id(self) -> OpId:
        return (self.domain, self.name)


@dataclass(frozen=True)
class Work:
    """The work of one fixed iteration, seen at two depths."""

    ops: tuple[OpWork, ...] = ()  # every op, by its own work; inner ops and fusions vary with the CPU
    portable: tuple[OpWork, ...] = ()  # the ops the user's code calls, or a model's original nodes


@dataclass(frozen=True)
class Array:
    """One part of a workload's result: a tensor, a number or a piece of text."""

    path: str  # its place in the result, such as "['logits'][0]"; empty for the whole
    dtype: str
    shape: tuple[int, ...] = ()
    values: tuple[float | str, ...] = ()  # a seeded sample; NaN and the infinities are kept as text
    mean_abs: float | None = None  # over all finite values, to notice a change outside the sample
    non_finite: int = 0


Output = tuple[Array, ...]
