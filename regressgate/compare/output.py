"""Whether two results are the same within a tolerance."""

from regressgate.model.notes import OutputDiffers
from regressgate.model.work import Array, Output
from regressgate.model.workload import Rules, Tolerance


def tolerance_of(rules: Rules) -> Tolerance:
    return rules.output if isinstance(rules.output, Tolerance) else Tolerance()


def can_compare(base: Output | None, head: Output | None) -> bool:
    """A workload that returns nothing, or only opaque objects, has no output to vouch for."""
    return base is not None and head is not None and any(array.values for array in (*base, *head))


def output_difference(base: Output, head: Output, tolerance: Tolerance) -> OutputDiffers | None:
    """The first difference, or None if there is none."""
    old, new = ({array.path: array for array in side} for side in (base, head))
    for path in old | new:
        if path not in old or path not in new:
            return OutputDiffers(path, "new" if path in new else "gone")
        if found := _array_difference(old[path], new[path], tolerance):
            return found
    return None


def _array_difference(base: Array, head: Array, tolerance: Tolerance) -> OutputDiffers | None:
    if base.shape != head.shape:
        return OutputDiffers(base.path, "shape", list(base.shape), list(head.shape))
    if base.dtype != head.dtype:
        return OutputDiffers(base.path, "dtype", base.dtype, head.dtype)
    if base.non_finite != head.non_finite:
        return OutputDiffers(base.path, "non-finite", base.non_finite, head.non_finite)
    if "int" in base.dtype and tolerance == Tolerance():  # rounding cannot explain a different index
        tolerance = Tolerance(0, 0)
    # A value near zero comes from cancelling large ones, so its error scales with the whole array.
    scale = base.mean_abs or 0.0
    for old, new in zip(base.values, head.values, strict=False):
        if not _close(old, new, scale, tolerance):
            return OutputDiffers(base.path, "value", old, new)
    if not _close(scale, head.mean_abs or 0.0, scale, tolerance):
        return OutputDiffers(base.path, "mean", scale, head.mean_abs or 0.0)
    return None


def _close(old: float | str, new: float | str, scale: float, tolerance: Tolerance) -> bool:
    if isinstance(old, str) or isinstance(new, str):
        return old == new
    return abs(new - old) <= tolerance.atol + tolerance.rtol * max(abs(old), scale)
