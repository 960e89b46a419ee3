"""Gathers the differences that go back to one line into one explanation, and puts the likeliest first."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from regressgate.causes.differences import (
    Difference,
    Match,
    PythonTime,
    allocated_bytes,
    allocation_differences,
    called,
    costliest,
    count,
    growth_ns,
    in_heads_terms,
    line_of,
    match_calls,
    steadiest,
    sum_differences,
    time_ns,
    total_grew,
    work_differences,
)
from regressgate.causes.edits import BESIDE, FEEDS, ISSUES, Blame, Blamer, Change
from regressgate.compare.findings import Judgement
from regressgate.compare.work import Step
from regressgate.model.located import Located, Place
from regressgate.model.metric import CALLS
from regressgate.model.work import Work

_MOST_EXPLANATIONS = 3
_MOST_DIFFERENCES = 300
_MOST_FILES = 40
_MINOR = 0.15  # of the first explanation's weight
_GRADIENTS = re.compile(
    r"no_grad|inference_mode|grad_enabled|enable_grad|requires_grad|detach|\.(eval|train)\("
)
# New calls bring Python time with them and push others out of the cache, and a new dtype brings copies.
_TELLING = {"python": 0.1, "slower": 0.1, "dtype": 4}
_PASSED_ON = ("dtype", "layout", "size")  # what one line does to a tensor shows in the lines after it


@dataclass(frozen=True)
class Seen:
    """What is known of one side, beyond the findings."""

    captures: Sequence[Located] = ()
    sources: Mapping[str, str] = field(default_factory=dict)
    work: Work | None = None


@dataclass(frozen=True)
class Explanation:
    lead: Difference
    rest: tuple[Difference, ...]  # the costliest first
    net_ns: float  # of them all
    counts: tuple[float, float] | None  # of the lead's op in the whole iteration
    blame: Blame | None
    code: str | None  # of the lead's line
    function: str | None


def explain(judgement: Judgement, base: Seen, head: Seen) -> list[Explanation]:
    change = _change(base, head)
    new = steadiest(head.captures) if head.captures else Located()
    old = in_heads_terms(steadiest(base.captures), new, change) if base.captures and head.captures else None
    python = PythonTime(old.between if old else (), new.between, change)
    blamer = Blamer(change, {frame.file for gap in new.between for frame in gap.place.stack})
    works = (base.work, head.work) if base.work and head.work else None
    weight = _scales(judgement, new)

    differences = [
        replace(difference, place=python.to_the_line(_issuer(difference)))
        for difference in _differences(judgement, old, new, works, change, python)
    ]
    least = min(sorted(map(weight, differences), reverse=True)[:_MOST_DIFFERENCES], default=0)
    groups: defaultdict[Hashable, list[tuple[Difference, Blame | None]]] = defaultdict(list)
    for difference, blame in _blamed([f for f in differences if weight(f) >= least], blamer, change):
        if blame and blame.distance >= BESIDE and judgement.libraries:  # the upgrade is as likely
            blame = None
        place = line_of(difference.place) or (difference.by_sums and difference.op)
        groups[blame.edit.hunk if blame else place].append((difference, blame))

    def rank(group: list[tuple[Difference, Blame | None]]) -> float:
        start = max((4 if blame.distance < FEEDS else 2 for _, blame in group if blame), default=1)
        return start * sum(weight(difference) for difference, _ in group)

    ranked = sorted(groups.values(), key=rank, reverse=True)[:_MOST_EXPLANATIONS]
    return [
        _explanation(group, judgement, old, new, change, weight)
        for group in ranked
        if rank(group) > 0 and rank(group) >= _MINOR * rank(ranked[0])
    ]


def _change(base: Seen, head: Seen) -> Change:
    """Of a change as large as a library's release, only the files whose code ran. Diffing all is slow."""
    edited = {
        file for file in {*base.sources, *head.sources} if base.sources.get(file) != head.sources.get(file)
    }
    if not base.captures or len(edited) <= _MOST_FILES:
        return Change(base.sources if base.captures else None, head.sources)
    captures = (*base.captures, *head.captures)
    places = [c.place for each in captures for c in each.calls] + [
        g.place for each in captures for g in each.between
    ]
    ran = {frame.file for place in places for frame in place.stack}
    return Change(
        *({file: side.sources[file] for file in ran & side.sources.keys()} for side in (base, head))
    )


def _differences(
    judgement: Judgement,
    old: Located | None,
    new: Located,
    works: tuple[Work, Work] | None,
    change: Change,
    python: PythonTime,
) -> list[Difference]:
    match = match_calls(old.calls, new.calls) if old else Match([], [], [])
    ignored = {finding.name for finding in judgement.of_kind("op") if finding.verdict == "ignored"}
    found = [*work_differences(match, change), *allocation_differences(match)]
    found = [difference for difference in found if difference.op not in ignored]
    costs = [replace(b, self_ns=b.self_ns - a.self_ns) for a, b in match.same] if old else new.calls

    def is_touched(place: Place) -> bool:
        return any(change.touched((frame.file, frame.line)) for frame in place.stack)

    found += list(sum_differences(judgement, found, works, costs, is_touched))
    unexplained_ns = growth_ns(judgement.total) - (0 if old else sum(difference.ns for difference in found))
    has_functions = new.ops_are_functions and found
    if total_grew(judgement) and unexplained_ns > growth_ns(judgement.total) / 2 and not has_functions:
        found += python.differences(unexplained_ns)
    grown = new.recorded - old.recorded if old else 0
    if old and new.calls and grown > (count(c for c in match.gained if not c.via) if old.recorded else 0):
        step = Step(CALLS, old.recorded, new.recorded)
        found.insert(0, Difference(kind="grad", place=costliest(new.calls).place, step=step))
    return found


def _issuer(difference: Difference) -> Place:
    """When the op is one of the user's own functions, its new calls come from its caller."""
    stack = difference.place.stack
    if difference.base and len(stack) > 1 and costliest(difference.head).is_own:
        return difference.place._replace(stack=stack[1:])
    return difference.place


def _scales(judgement: Judgement, head: Located) -> Callable[[Difference], float]:
    """A difference's weight: its share of the time, and of the bytes if it is memory that regressed."""
    total = judgement.total
    all_ns = (total.head if total else 0) or time_ns(head.calls) or 1
    of_memory = any(f.metric.category == "memory" and f.verdict == "regressed" for f in judgement.leading)
    all_bytes = allocated_bytes(head.calls)

    def weight(difference: Difference) -> float:
        if difference.kind in ("grad", "all"):
            return 1.0
        memory = difference.size_bytes / max(all_bytes, difference.size_bytes, 1) / 4 if of_memory else 0
        grown = 1e-6 * min(difference.step.change, 100) if difference.step else 0  # where no time is known
        return _cost_ns(difference) / all_ns + max(memory, 0) + grown

    return weight


def _blamed(
    differences: Sequence[Difference], blamer: Blamer, change: Change
) -> Iterator[tuple[Difference, Blame | None]]:
    """`differences` are in the order of their first call, so the line that changed a tensor comes first."""
    origin: Blame | None = None
    for difference in differences:
        blame = blamer.blame(difference.place.stack)
        if difference.kind == "grad":
            edits = (edit for edit in change.edits if _GRADIENTS.search(f"{edit.code}\n{edit.before}"))
            blame = next((Blame(edit, FEEDS) for edit in edits), blame)
        elif difference.kind in _PASSED_ON and origin and (not blame or blame.distance >= BESIDE):
            blame = Blame(origin.edit, max(origin.distance, FEEDS))
        if blame and blame.distance < BESIDE and not difference.by_sums and difference.kind != "python":
            origin = blame if origin is None or blame.distance == ISSUES else origin
        yield difference, blame


def _explanation(
    group: Sequence[tuple[Difference, Blame | None]],
    judgement: Judgement,
    old: Located | None,
    new: Located,
    change: Change,
    weight: Callable[[Difference], float],
) -> Explanation:
    lead, blame = _lead(group, weight)
    rest = sorted((difference for difference, _ in group if difference is not lead), key=weight, reverse=True)
    net_ns = sum(difference.ns - difference.saved_ns for difference, _ in group)
    # A detailed capture slows the ops, and the samples know better.
    finding = next((finding for finding in judgement.of_kind("op") if finding.name == lead.op), None)
    most_ns = growth_ns(judgement.total) + lead.saved_ns if total_grew(judgement) else lead.ns
    # It is `empty` that allocates for a `clone`, and `copy_` that takes its time.
    line = line_of(lead.place)
    one_call = [f for f in rest if f.op and (called(f), line_of(f.place)) == (called(lead), line)]
    lead = replace(
        lead,
        ns=min(lead.ns, growth_ns(finding) if growth_ns(finding) > 0 else most_ns),
        size_bytes=lead.size_bytes + sum(f.size_bytes for f in one_call if not f.by_sums),
    )
    counts = (finding.counts[0] or 0, finding.counts[1] or 0) if finding else None
    if old and lead.op and not lead.by_sums:
        before, after = (count(c for c in side.calls if c.op == lead.op) for side in (old, new))
        counts = before, after
    function = change.source(line[0]).function_at(line[1]) if line else None
    return Explanation(
        lead,
        tuple(rest),
        min(net_ns, growth_ns(judgement.total)) if total_grew(judgement) else net_ns,
        counts,
        blame,
        change.source(line[0]).code.get(line[1]) if line else None,
        function.function if function else None,
    )


def _lead(
    group: Sequence[tuple[Difference, Blame | None]], weight: Callable[[Difference], float]
) -> tuple[Difference, Blame | None]:
    """The costliest difference of the costliest kind."""

    kinds: defaultdict[str, float] = defaultdict(float)
    for difference, _ in group:
        kinds[difference.kind] += _cost_ns(difference) * _TELLING.get(difference.kind, 1)
    return max(group, key=lambda p: (p[0].kind == "grad", kinds[p[0].kind], _cost_ns(p[0]), weight(p[0])))


def _cost_ns(difference: Difference) -> float:
    return max(difference.ns - difference.saved_ns, difference.ns / 20, 0)
