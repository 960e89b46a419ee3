"""The format `query-times`: what the profiler saves, for `regressgate show` and `diff`."""

from pathlib import Path

from regressgate.model.profile import Op, Profile
from regressgate.traces import Format, Source, TraceError, View

_HEADER = "query\tcalls\tnanoseconds"


def write_times(profile: Profile, path: Path) -> None:
    rows = (f"{op.name}\t{op.count}\t{op.self_time}" for op in profile.ops)
    path.write_text("\n".join([_HEADER, *rows, ""]), encoding="utf-8")


def _recognise(source: Source) -> bool:
    return source.head.startswith(_HEADER.encode())


def _read(source: Source, view: View) -> Profile:
    ops = []
    for number, line in enumerate(source.read().decode().splitlines()[1:], start=2):
        try:
            name, calls, ns = line.split("\t")
            ops.append(Op(name, "cpu", int(calls), int(ns), int(ns)))
        except ValueError:
            raise TraceError(f"line {number} is not a name and two numbers. Profile it again.") from None
    return view.divided_sums(Profile("query-times", tuple(ops)))


FORMAT = Format(_recognise, _read)
