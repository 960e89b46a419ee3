"""PyProf's CSV report, which has one row for each kernel and only its short name."""

import re
from itertools import dropwhile

from regressgate.model.kernel import UNATTRIBUTED
from regressgate.model.profile import Profile
from regressgate.traces.format import Format, View
from regressgate.traces.source import DamagedTraceError, Source, TraceOptionError
from regressgate.traces.spans import sum_ops
from regressgate.traces.spreadsheet import Numbers, delimited, text_lines

_TIME = "sil(ns)"
# The header, perhaps below a title.
_START = re.compile(rb"(?i)(?:[^\r\n]{0,400}(?:\r\n|\n|\r(?!\n))){0,5}[^\r\n]{0,400}sil\(ns\)")
_COLUMNS = ("kernel", "op", "module", "layer", "direction")
_WORDS = {"fprop": "forward", "bprop": "backward", "": UNATTRIBUTED, "-": UNATTRIBUTED, "na": UNATTRIBUTED}


def _read(source: Source, view: View) -> Profile:
    written, *rows = delimited(list(dropwhile(lambda line: _TIME not in line.lower(), text_lines(source))))
    header, column = [title.lower() for title in written], view.by or "kernel"
    if column not in header:
        raise TraceOptionError(f"it has no {column.title()} column. Run PyProf again with that column.")
    for number, row in enumerate(rows, 1):
        if len(row) != len(header):
            raise DamagedTraceError(f"row {number} is cut short or damaged. Run PyProf again.")
    name, time = header.index(column), header.index(_TIME)
    numbers = Numbers(row[time] for row in rows)
    times = [int(numbers.read(row[time], at, whole=True)) for at, row in enumerate(rows, 1)]
    if len(times) > 2 and 2 * times[-1] == sum(times) and re.match(r"(?i)total|sum|$", rows[-1][0]):
        del rows[-1], times[-1]  # a spreadsheet's sum of the column
    labels = (_WORDS.get(row[name], row[name]) for row in rows)
    ops = sum_ops(("kernel", label, 1, ns, ns) for label, ns in zip(labels, times, strict=True))
    note = "PyProf reports short names, so different kernels may share a row. Its database keeps them apart."
    gaps = () if ops else ("It lists no kernel. Record it again.",)
    return view.divided_sums(Profile("pyprof-csv", ops, notes=(note,), gaps=gaps))


FORMAT = Format(lambda source: bool(_START.match(source.head)), _read, _COLUMNS)
