"""The reports of `nsys stats`, as CSV, TSV or console tables. Each table is known by its header."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from regressgate.model.profile import Domain, Op, Profile
from regressgate.traces.format import Format, View
from regressgate.traces.source import (
    CutShortError,
    DamagedTraceError,
    Source,
    TraceOptionError,
    UnknownFormatError,
)
from regressgate.traces.spans import sum_ops
from regressgate.traces.spreadsheet import Numbers, delimited, text_lines
from regressgate.traces.timeline.events import BATCH, Role, call_role, classify, op_type
from regressgate.traces.timeline.summary import TOLERATED_LOSS

_TIME = re.compile(r"(?:total time|duration) ?(?:\((\w+)\))?")
_SCALES = {"ns": 1, "nsec": 1, "us": 10**3, "μs": 10**3, "usec": 10**3}
_SCALES |= {"ms": 10**6, "msec": 10**6, "s": 10**9, "sec": 10**9}
_COUNTS = ("instances", "num calls", "count", "operations", "calls")
_NAMES = ("name", "range", "operation")
_SHARE = re.compile(r"time ?\(%\)")
_HEADER = r"(?i:(?=.{0,400}(time ?\((%|ns)\)|start ?\(\w+\))).{0,400}(total (proj )?time|duration))"
_PROGRESS = ("Processing [", "SKIPPED: ")
_START = re.compile(
    rf"(?:^|\r)({_HEADER}| {{0,40}}SKIPPED: |Processing \[.{{0,2000}}\] with \[)".encode(), re.MULTILINE
)
_RULE = re.compile(r"[ +-]*--[ +-]*")
_COPY = re.compile(r"\[CUDA (Unified Memory )?mem(cpy|set)")
SKIPPED_NOTE = "nsys skipped {} of its reports for lack of data."
_USEFUL = "Run `nsys stats -f csv` with `-r cuda_gpu_kern_sum` or `-r nvtx_sum`, or read the SQLite export."


@dataclass(frozen=True)
class StatsRow:
    """One row of one table. `kind` is a domain, or "api" for CUDA, MPI, OpenMP and system calls."""

    kind: str
    name: str
    count: int
    time_ns: int


def tables(lines: Sequence[str]) -> Iterator[list[StatsRow]]:
    """The entries of each table whose header is known."""
    return filter(None, (_entries(*_cells(block)) for block in _blocks(lines) if block))


def _blocks(lines: Sequence[str]) -> Iterator[list[str]]:
    """Each header with its rows, or no lines. After an empty line, a row must start with a number."""
    block: list[str] = []
    after_gap = False
    for line in lines:
        is_header = re.match(_HEADER, line) and line not in block[:1]
        if not line.strip(' \t,;"'):
            after_gap = True
            continue
        if is_header or line.lstrip().startswith(_PROGRESS) or (after_gap and not re.match(r'[ "]*\d', line)):
            yield block
            block = [line] if re.match(_HEADER, line) else []
        elif block:
            block.append(line)
        after_gap = False
    yield block


def _cells(lines: list[str]) -> list[list[str]]:
    header = lines[0]
    if header.startswith("[{"):
        raise UnknownFormatError(f"it is the JSON of `nsys stats`, which is not read. {_USEFUL}")
    if header.startswith("|"):
        columns = header.count("|") - 1
        rows = (line.strip()[1:-1].split("|", columns - 1) for line in lines if line.startswith("|"))
    elif len(lines) > 1 and _RULE.fullmatch(lines[1]):
        starts = [dashes.start() for dashes in re.finditer("-+", lines[1])]
        spans = list(zip(starts, [*starts[1:], None], strict=True))
        rows = ([line[start:end] for start, end in spans] for line in (header, *lines[2:]))
    else:
        return delimited(lines)
    return [[cell.strip() for cell in row] for row in rows]


def _entries(written: list[str], *rows: list[str]) -> list[StatsRow]:
    header = [title.casefold() for title in written]
    times = [(at, found[1] or "ns") for at, title in enumerate(header) if (found := _TIME.fullmatch(title))]
    count = next((header.index(title) for title in _COUNTS if title in header), None)
    name = next((header.index(title) for title in _NAMES if title in header), None)
    is_gpu_trace = "grdx" in header
    if not times or name is None or not (is_gpu_trace or count is not None or "rangeid" in header):
        return []
    time, unit = times[0]
    if unit not in _SCALES:
        raise UnknownFormatError(
            f"the unit of its column '{written[time]}' is unknown. Run `nsys stats` again."
        )
    for number, row in enumerate(rows, 1):
        if len(row) != len(header) or not row[name]:
            raise DamagedTraceError(
                f"row {number} of a table is cut short or damaged. Run `nsys stats` again."
            )
    figures = [at for at, title in enumerate(header) if title.endswith(")")]
    numbers = Numbers(row[at] for row in rows for at in figures)
    entries = [
        StatsRow(
            _kind(header, row, row[name]),
            row[name],
            1 if count is None else int(numbers.read(row[count], at, whole=True)),
            round(numbers.read(row[time], at, whole=_SCALES[unit] == 1) * _SCALES[unit]),
        )
        for at, row in enumerate(rows, 1)
    ]
    for share in (at for at, title in enumerate(header) if _SHARE.fullmatch(title)):
        shares = [float(numbers.read(row[share], at)) for at, row in enumerate(rows, 1)]
        _check_shares(shares, [entry.time_ns for entry in entries] if _SCALES[unit] == 1 else [])
    return entries


def _kind(header: list[str], row: list[str], name: str) -> str:
    if "range" in header or "rangeid" in header:
        return "range"
    if _COPY.match(name):
        return "memory"
    if "category" in header:
        return "kernel" if "KERNEL" in row[header.index("category")].upper() else "api"
    # MPI's summary differs from that of kernels only by its Source column.
    return "kernel" if "grdx" in header or ("instances" in header and "source" not in header) else "api"


def _check_shares(percentages: list[float], exact_ns: list[int]) -> None:
    """Refuses shares under 100% in all, the one sign of a cut between lines. Some versions round down."""
    slack = 1.0 if all(share.is_integer() for share in percentages) else 0.1
    at_most = sum(percentages) + slack * len(percentages)
    if any(exact_ns):  # the rounding of many rows adds up; that of the largest alone does not
        at_most = min(at_most, (max(percentages) + slack) * sum(exact_ns) / max(exact_ns) + 0.5)
    if any(percentages) and at_most < 99.99:
        raise CutShortError(
            f"its rows make up only {sum(percentages):.1f}% of the time, so it is cut short. "
            "Run `nsys stats` again."
        )


def _read(source: Source, view: View) -> Profile:
    lines = text_lines(source)
    kinds: dict[str, list[StatsRow]] = {}
    launches: Counter[Role] = Counter()
    unread: set[str] = set()
    for table in tables(lines):
        for kind in {entry.kind for entry in table}:  # reports overlap, so the first of a kind is taken
            entries = [entry for entry in table if entry.kind == kind]
            if _sums(kinds.setdefault(kind, entries)) != _sums(entries):
                unread.add(kind)
        calls = [entry for entry in table if entry.kind == "api"]
        launches |= sum((Counter({call_role(entry.name): entry.count}) for entry in calls), Counter())
    skips = (line for line in lines if line.lstrip().startswith("SKIPPED: "))
    skipped = [line.rpartition("does not contain ")[2].strip(". ") for line in skips]
    ops = _ops(kinds, view.by)
    notes, gaps = tuple(_notes(ops, skipped, unread)), tuple(_gaps(kinds, launches, skipped))
    return view.divided_sums(Profile("nsys-stats", ops, notes=notes, gaps=gaps))


def _sums(entries: list[StatsRow]) -> tuple[int, int]:
    return sum(entry.count for entry in entries), sum(entry.time_ns for entry in entries)


def _ops(kinds: dict[str, list[StatsRow]], by: str | None) -> tuple[Op, ...]:
    # A range reads `domain:name`. Old versions leave the colon out, and `aten::mm` has no domain.
    ranges = [(classify(re.sub(r"^[^:]*:(?!:)", "", e.name))[0], e) for e in kinds.get("range", ())]
    if any(op_type(name) != name for name, _ in ranges):
        ranges = [(op_type(name) if by == "op" else name, e) for name, e in ranges if not BATCH.match(name)]
    named: dict[Domain, list[tuple[str, StatsRow]]] = {
        "range": ranges,
        "kernel": [(entry.name, entry) for entry in kinds.get("kernel", ())],
        "memory": [(entry.name, entry) for entry in kinds.get("memory", ())],
    }
    wanted: Domain = "kernel" if by == "kernel" else "range"
    if by and not named[wanted]:
        raise TraceOptionError(f"it holds no {wanted}s to group. Leave out --by, or read the SQLite export.")
    return sum_ops(
        (domain, name, entry.count, entry.time_ns, entry.time_ns)
        for domain, entries in named.items()
        for name, entry in entries
        if not by or domain == wanted
    )


def _notes(ops: tuple[Op, ...], skipped: list[str], unread: set[str]) -> Iterator[str]:
    for kind in sorted(unread - {"api"}):
        yield f"It holds several {kind} tables that differ, and only the first is read."
    if any(op.domain == "range" for op in ops):
        yield "A range's time includes the ranges inside it: only the SQLite export gives self times."
    if any(op.name.endswith("…") for op in ops):
        yield "The console cut long names short, and kernels that then look alike share a row. Use `-f csv`."
    if skipped:
        yield SKIPPED_NOTE.format(len(skipped))


def _gaps(kinds: dict[str, list[StatsRow]], launches: Counter[Role], skipped: list[str]) -> Iterator[str]:
    kernels = sum(entry.count for entry in kinds.get("kernel", ()))
    was_asked = kernels or any("kernel data" in reason for reason in skipped)
    if was_asked and kernels < launches[Role.LAUNCH] * (1 - TOLERATED_LOSS):
        yield (
            f"{launches[Role.LAUNCH] - kernels:,} of {launches[Role.LAUNCH]:,} kernel launches have no "
            f"kernel in the report{'' if kernels else ', which nsys SKIPPED'}. "
            "GPU tracing failed; record it again."
        )
    elif was_asked and launches[Role.GRAPH_LAUNCH] and kernels <= launches[Role.LAUNCH]:
        yield "The report leaves out the time in CUDA graph replays. Read the SQLite export instead."
    elif not kinds.keys() - {"api"}:
        reason = f" nsys found no {skipped[0]}." if skipped else ""
        yield f"It holds no table of kernels or ranges.{reason} {_USEFUL}"
    elif not any(entry.time_ns for kind, entries in kinds.items() for entry in entries if kind != "api"):
        yield "Every time in it is zero. Record it again, or choose a smaller --timeunit."


FORMAT = Format(lambda source: bool(_START.search(source.head)), _read, ("op", "kernel", "range"))
