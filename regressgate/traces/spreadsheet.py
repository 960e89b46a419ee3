"""CSV reports, also after a spreadsheet has saved them with its own delimiter and way of writing numbers."""

import csv
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal

from regressgate.traces.source import DamagedTraceError, Source

_SPACING = re.compile(r"[\s'\u2019%]")
_NUMBER = re.compile(r"\d[\d.,]{0,40}")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_WRITTEN = {
    point: re.compile(rf"(\d{{1,20}}|\d{{1,3}}([{group}]\d{{2,3}}){{0,5}}[{group}]\d{{3}})([{point}]\d+)?")
    for point, group in (".,", ",.")
}
_EXPONENT = re.compile(r"[eE][-+]?\d\d?$")


def text_lines(source: Source) -> list[str]:
    data = source.read()
    try:
        text = data.decode()
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")  # what Excel's plain "CSV" is
    return re.split(r"\r*\n|\r", text)


def delimited(lines: Sequence[str]) -> list[list[str]]:
    """The first line's header and the rows, less empty rows and repeats of the header."""
    delimiter = max(",;\t|", key=lines[0].count)
    reader = csv.reader(
        (f"{line}\n" for line in lines), delimiter=delimiter, strict=True, skipinitialspace=True
    )
    try:
        header, *rows = ([cell.strip() for cell in row] for row in reader)
    except csv.Error as error:
        raise DamagedTraceError(
            f"its CSV is cut short or damaged ({error}). Write the report again."
        ) from None
    width = max(at for at, title in enumerate(header, 1) if title)
    kept = (row for row in rows if any(row) and row != header)
    return [row if any(row[width:]) else row[:width] for row in (header, *kept)]


class Numbers:
    """Reads the numbers of one table. Its cells together show whether `1,234` is a thousand or one."""

    def __init__(self, cells: Iterable[str]) -> None:
        self._point = next(filter(None, map(_decimal_point, cells)), None)

    def read(self, cell: str, row: int, *, whole: bool = False) -> Decimal:
        """`whole` says that the profiler writes this column without decimals."""
        plain = _SPACING.sub("", cell)
        digits = _EXPONENT.sub("", plain)
        point = self._point or "."
        if self._point is None and _AMBIGUOUS.fullmatch(digits):
            if whole:
                point = "," if "." in digits and digits == plain else "."
            elif "," in digits:
                raise DamagedTraceError(
                    f"the comma in '{cell}', in row {row}, could mark decimals or thousands. Use the file as "
                    "the profiler wrote it."
                )
        if not _WRITTEN[point].fullmatch(digits):
            raise DamagedTraceError(
                f"row {row} has '{cell[:40]}' where a number should be. Write the report again."
            )
        return Decimal(plain.replace("," if point == "." else ".", "").replace(",", "."))


def _decimal_point(cell: str) -> str | None:
    digits = _EXPONENT.sub("", _SPACING.sub("", cell))
    marks = re.findall("[.,]", digits)
    if not marks or not _NUMBER.fullmatch(digits) or _AMBIGUOUS.fullmatch(digits):
        return None
    return marks[-1] if marks.count(marks[-1]) == 1 else ".,".replace(marks[-1], "")
