"""What a bisection found. The fields are those of `regressgate bisect --format json`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from regressgate.model.report import Row

BISECTION_FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class Bisection:
    format: int = BISECTION_FORMAT
    id: str
    outcome: Literal["commit", "range", "none"]  # none: bad is not shown to be slower than good
    good: str
    bad: str
    row: Row | None = None  # the one that was followed, from good to bad
    before: str | None = None  # the last commit known to be fast
    suspects: tuple[str, ...] = ()  # those after it, the oldest first; the last one is slow
    confirmation: Row | None = None  # the same row, from `before` to the last suspect
    merges: tuple[str, ...] = ()  # that brought the suspects in, the outermost first
    skipped: Mapping[str, str] = field(default_factory=dict)  # why, by commit
    subjects: Mapping[str, str] = field(default_factory=dict)  # of the commits named here
    notes: tuple[str, ...] = ()
