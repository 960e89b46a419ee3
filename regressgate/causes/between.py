"""Findings from the time between the ops, by Python function."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from regressgate.causes.edits import Change, Line
from regressgate.causes.finding import Finding
from regressgate.model.located import Between, Frame, Place

_GROWN = 0.3  # of the function's own time; less is within the noise of a capture
_PART = 0.15  # of the total's growth
_TOUCHED_START = 4  # a touched line wins with a quarter of another's growth


class PythonTime:
    """`base` has head's line numbers. It is empty when base could not be captured."""

    def __init__(self, base: Sequence[Between], head: Sequence[Between], change: Change) -> None:
        self._base, self._head, self._change = base, head, change
        self._own: Counter[Line] = Counter()  # growth at each line
        self._within: Counter[Line] = Counter()  # and with the functions that it calls
        for sign, side in ((-1, base), (1, head)):
            for gap in (gap for gap in side if gap.place.stack):
                self._own[gap.place.stack[0][:2]] += round(sign * gap.ns)
                for line in {frame[:2] for frame in gap.place.stack if frame.exact}:
                    self._within[line] += round(sign * gap.ns)

    def findings(self, total_growth_ns: float) -> Iterator[Finding]:
        """Tracing slows Python, so the functions are held to what the total was measured to gain."""
        before: defaultdict[Line, float] = defaultdict(float)
        after: defaultdict[Line, list[Between]] = defaultdict(list)
        for gap in (gap for gap in self._base if gap.place.stack):
            before[self._function(gap.place.stack[0])] += gap.ns
        for gap in (gap for gap in self._head if gap.place.stack):
            after[self._function(gap.place.stack[0])].append(gap)
        growths = {
            function: sum(gap.ns for gap in gaps) - before[function] for function, gaps in after.items()
        }
        growths = {function: ns for function, ns in growths.items() if ns > _GROWN * before[function]}
        scale = min(total_growth_ns / (sum(growths.values()) or 1), 1)
        for function, ns in growths.items():
            if ns * scale > _PART * total_growth_ns:
                gap = max(
                    after[function], key=lambda gap: (self._score(gap.place.stack[0][:2], self._own), gap.ns)
                )
                yield Finding(kind="python", place=gap.place, ns=ns * scale, by_sums=not self._base)

    def to_the_line(self, place: Place) -> Place:
        """Where only a function is known, its line that grew most."""
        return place._replace(stack=tuple(map(self._line_in, place.stack)))

    def _line_in(self, frame: Frame) -> Frame:
        source = self._change.source(frame.file)
        function = None if frame.exact else source.function_at(frame.line)
        if function is None:
            return frame
        lines = [
            (frame.file, n)
            for n in function.block[len(function.lines) :]
            if source.function_at(n) is function
        ]
        best = max(lines, key=lambda line: self._score(line, self._within), default=None)
        return Frame(*best) if best and self._within[best] > 0 else frame

    def _score(self, line: Line, growth: Counter[Line]) -> float:
        return growth[line] * (_TOUCHED_START if self._change.touched(line) else 1)

    def _function(self, frame: Frame) -> Line:
        function = self._change.source(frame.file).function_at(frame.line)
        return frame.file, function.lines[0] if function else frame.line
