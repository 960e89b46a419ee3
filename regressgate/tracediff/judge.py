"""The verdict on saved captures: a statistical one from several files a side, a plain diff from one."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from regressgate.compare.patterns import matches
from regressgate.model.errors import RegressgateError, suggest
from regressgate.model.kernel import GRAPH
from regressgate.model.profile import Domain, Profile
from regressgate.model.report import Comparison, Verdict
from regressgate.model.workload import Group, OpRule, Rules
from regressgate.tracediff.amounts import Footing, Per, common_footing, main_domain
from regressgate.tracediff.rows import figures, judged_rows

_NOISE_UNKNOWN = "Noise is unknown: an interval needs at least two files on each side."
_HOST_SPARED = (
    "The step got shorter, so only kernels are held to the threshold: time on the host varies widely between "
    "identical runs. `--domain cpu` judges CPU ops, and so do several files a side."
)
_TRACED = {"kernel": ("GPU kernels", "GPU"), "cpu": ("CPU ops", "CPU"), "range": ("ranges", "NVTX")}
_INCLUSIVE = "nsys-stats"  # its ranges have no self times


@dataclass(frozen=True, kw_only=True)
class Terms:
    """What to compare, and what to hold it against. Names are patterns, with `*` and `?`."""

    threshold: float | None = None  # None: 5% with several files a side; with one, nothing is judged
    thresholds: Mapping[str, float] = field(default_factory=dict)  # of ops, groups and figures
    min_share: float = Rules.min_share
    only: tuple[str, ...] = ()
    domain: Domain | None = None
    groups: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    per: Per = "auto"


def compare_captures(name: str, base: Sequence[Profile], head: Sequence[Profile], terms: Terms) -> Comparison:
    """Each profile is one independent capture. Sides in different units are refused."""
    if not base or not head:
        raise RegressgateError("Each side needs at least one profile.")
    notes = tuple(_side_notes(base, head))
    if len(units := sorted({profile.unit for profile in (*base, *head)})) > 1:
        raise RegressgateError(
            f"The files are in different units ({' and '.join(units)}), so they cannot be compared. "
            "Compare captures of one target, and state an ETDump's unit with --unit."
        )
    if reason := _obstacle(base, head):
        return Comparison(id=name, verdict="error", reason=reason, notes=notes, samples=len(head))
    footing = common_footing(*_in_domain(*_alike(base, head), terms.domain), terms.per)
    devices = [" + ".join(sorted({p.device for p in side if p.device})) for side in (base, head)]
    other_device = all(devices) and devices[0] != devices[1]
    rules = _rules(terms, footing, judged=not other_device)
    spared = not other_device and _spares_host(footing, terms)
    comparison = judged_rows(name, footing, terms.only, rules, math.inf if spared else rules.threshold)
    verdict, reason = _verdict(comparison, footing, rules)
    if other_device:
        verdict = "untimed"
        reason = f"Not comparable: base ran on {devices[0]} and head on {devices[1]}. No row is judged."
    notes += footing.notes + (() if footing.has_noise else (_NOISE_UNKNOWN,))
    notes += (_HOST_SPARED,) if spared else ()
    notes += ("The total is the sum of the rows that were chosen.",) if terms.only else ()
    return replace(comparison, verdict=verdict, reason=reason, notes=notes)


def _side_notes(base: Sequence[Profile], head: Sequence[Profile]) -> Iterator[str]:
    old, new = (dict.fromkeys(note for profile in side for note in profile.notes) for side in (base, head))
    for note in old | new:
        yield note if note in old and note in new else f"{'Base' if note in old else 'Head'}: {note}"


def _obstacle(base: Sequence[Profile], head: Sequence[Profile]) -> str | None:
    """Why the sides cannot be compared at all. Then there is no table, which could pass for a speed-up."""
    sides = {"Head": head, "Base": base}
    domain = main_domain([*base, *head])
    for label, side in sides.items():
        for profile in side:
            if profile.gaps or not profile.ops:
                why = " ".join(profile.gaps) or "It holds no op."
                return f"Cannot compare: {label.lower()}'s capture is incomplete. {why}"
    for label, side in sides.items():
        if any(main_domain([profile]) != domain for profile in side):
            rows, tracing = _TRACED[domain]
            return (
                f"Cannot compare: {label.lower()} has a capture with no {rows}, while another has them. "
                f"{tracing} tracing failed or was off; record it again."
            )
    old, new = ({op.id for profile in side for op in profile.ops} for side in (base, head))
    if not old & new and ("kernel", GRAPH) not in old | new:
        return "Cannot compare: base and head have no op in common. Check that they record the same program."
    return None


def _alike(base: Sequence[Profile], head: Sequence[Profile]) -> tuple[Sequence[Profile], Sequence[Profile]]:
    """Where one file has only whole times of ranges, another's self times would look like a speed-up."""
    if all(profile.source != _INCLUSIVE for profile in (*base, *head)):
        return base, head

    def inclusive(profile: Profile) -> Profile:
        ops = (replace(op, self_time=op.total_time) if op.domain == "range" else op for op in profile.ops)
        return replace(profile, ops=tuple(ops))

    return [*map(inclusive, base)], [*map(inclusive, head)]


def _in_domain(
    base: Sequence[Profile], head: Sequence[Profile], domain: Domain | None
) -> tuple[Sequence[Profile], Sequence[Profile]]:
    if domain is None:
        return base, head
    old, new = (
        [replace(p, ops=tuple(op for op in p.ops if op.domain == domain), total=None) for p in side]
        for side in (base, head)
    )
    if not all(profile.ops for profile in (*old, *new)):
        raise RegressgateError(f"Not every file has rows of the domain '{domain}'. Leave out --domain.")
    return old, new


def _rules(terms: Terms, footing: Footing, *, judged: bool) -> Rules:
    """An infinite threshold stands for a row that is shown and not judged."""
    profiles = (*footing.base, *footing.head)
    names = {op.name for profile in profiles for op in profile.ops}
    for pattern in (*terms.only, *(pattern for group in terms.groups.values() for pattern in group)):
        _require(pattern, names)
    wholes = {name for side in (footing.base, footing.head) for name, _, _ in figures(side)}
    for pattern in terms.thresholds:
        _require(pattern, names | wholes | set(terms.groups))
    unstated = Rules.threshold if footing.has_noise else math.inf
    usual = unstated if terms.threshold is None else terms.threshold
    own = terms.thresholds if judged else {}
    return Rules(
        threshold=usual if judged else math.inf,
        min_share=0.0 if footing.are_benchmarks else terms.min_share,
        memory_threshold=False,
        ops={pattern: OpRule(threshold) for pattern, threshold in own.items()},
        groups={name: Group(time=group, threshold=own.get(name)) for name, group in terms.groups.items()},
    )


def _require(pattern: str, names: Collection[str]) -> None:
    if not any(matches(name, [pattern]) for name in names):
        short = (name for name in names if len(name) <= 80)
        raise RegressgateError(f"No row is named '{pattern}'. {suggest(pattern, short)}")


def _spares_host(footing: Footing, terms: Terms) -> bool:
    """Beside a GPU, the host's time matters through the step's. One file cannot show more than that."""
    old, new = footing.base[0].total, footing.head[0].total
    is_plain = terms.threshold is not None and not terms.only and not footing.has_noise
    return is_plain and main_domain(footing.base) == "kernel" and bool(old and new and new < old)


def _verdict(comparison: Comparison, footing: Footing, rules: Rules) -> tuple[Verdict, str | None]:
    verdicts = {row.verdict for row in comparison.rows}
    if "regressed" in verdicts:
        return "regressed", None
    if footing.doubt:
        return "inconclusive", footing.doubt
    if footing.has_noise:
        if "inconclusive" not in (*verdicts, comparison.verdict):
            return comparison.verdict, comparison.reason
        return "inconclusive", f"{comparison.reason or 'A row is still in doubt.'} Add files to each side."
    if rules.threshold == math.inf and verdicts <= {None}:
        return "inconclusive", "Nothing is judged. Give several files a side, or a --threshold."
    return "improved" if comparison.total and comparison.total.verdict == "improved" else "pass", None
