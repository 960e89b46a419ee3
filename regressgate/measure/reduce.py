"""What one worker reported, to a `Sample`."""

from collections.abc import Sequence

from regressgate.model.profile import Op, OpId, Profile
from regressgate.model.work import OpWork, Work
from regressgate.worker.clock import Lap

_SHORTEST_LUMP_NS = 2e4  # a turn of another process is longer, and ordinary jitter shorter
_LONG_NS = 1e6  # a call this long may lose time in every round


def op_times(profiles: Sequence[Profile], laps: Sequence[Lap], loops: int) -> dict[OpId, tuple[float, ...]]:
    """Each op's self time per iteration in each round, less the time that other processes took."""
    rounds = [{op.id: op for op in profile.ops} for profile in profiles]
    pieces = {op: _pieces([ops.get(op) for ops in rounds]) for op in {op: 0 for ops in rounds for op in ops}}
    if any(lap.preempted_ns for lap in laps) and all(profile.unit == "ns" for profile in profiles):
        inside = [piece for own in pieces.values() for piece in own]
        between = [max(lap.wall_ns - sum(piece[at] for piece in inside), 0) for at, lap in enumerate(laps)]
        _return_lost_time([*inside, between], laps)
    return {op: tuple(sum(times) / loops for times in zip(*own, strict=True)) for op, own in pieces.items()}


def _pieces(rounds: Sequence[Op | None]) -> list[list[float]]:
    """An op's times by round: one list for each call, or one for their sum where calls cannot be matched."""
    calls = [op.each if op else () for op in rounds]
    if calls[0] and len({len(each) for each in calls}) == 1:
        return [list(times) for times in zip(*calls, strict=True)]
    return [[op.self_time if op else 0.0 for op in rounds]]


def _return_lost_time(pieces: Sequence[list[float]], laps: Sequence[Lap]) -> None:
    """Time is lost in lumps, which land in whatever is running. The pieces that ran longest give it back."""
    best = [min(piece) for piece in pieces]
    long = [piece for piece, least in zip(pieces, best, strict=True) if least > _LONG_NS]
    for at, lap in enumerate(laps):
        owed = lap.preempted_ns
        excess = ((piece[at] - least, piece) for piece, least in zip(pieces, best, strict=True))
        for over, piece in sorted((hit for hit in excess if hit[0] > _SHORTEST_LUMP_NS), reverse=True):
            piece[at] -= min(over, owed)
            owed -= min(over, owed)
        whole = sum(piece[at] for piece in long)
        for piece in long if owed < whole else ():  # what is left was lost in their best round too
            piece[at] *= 1 - owed / whole


def counted_work(profiles: Sequence[Profile], loops: int) -> list[Work]:
    """Call counts, for a profiler with no other measure of work. Only the ranges are the same everywhere."""
    captures = []
    for profile in profiles:
        whole = sum(op.self_time for op in profile.ops) or 1
        ops = tuple(
            OpWork(
                op.name,
                op.domain,
                None if op.count % loops else int(op.count // loops),
                share=op.self_time / whole,
            )
            for op in profile.ops
        )
        captures.append(Work(ops, tuple(op for op in ops if op.domain == "range")))
    return captures
