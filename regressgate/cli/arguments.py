"""What commands share: argument types, the options on traces, and printing in the format asked for."""

import argparse
import contextlib
import json
import sys
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from regressgate.model.errors import RegressgateError
from regressgate.model.profile import Profile
from regressgate.model.report import Report
from regressgate.report import escape, units
from regressgate.report.markdown import render_markdown
from regressgate.report.tables import diff_table
from regressgate.report.terminal import summary
from regressgate.traces.format import GROUPINGS
from regressgate.traces.formats.etdump.events import with_program_size

USUAL_ROWS = 30
_TELL_EVERY_S = 5.0


def add_format(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=("table", "markdown", "json", "csv"), default="table")


def formatted(report: Report, style: str) -> str:
    """A report of one comparison."""
    if style == "json":
        return json_for_stdout(report)
    if style == "csv":
        return diff_table(report.workloads[0], labels=report.labels, style="csv")
    return render_markdown(report) if style == "markdown" else summary(report, verbose=True)


def add_trace_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_format(parser)
    add("--by", choices=GROUPINGS, help="group the rows; on a GPU trace, sum kernel time by what launched it")
    add("--warmup", type=natural, default=0, metavar="N", help="leave out the first N iterations")
    add("--step", metavar="NAME", help="the range that marks one iteration; * and ? are wild")
    usual = f"{USUAL_ROWS} in a table, all in JSON and CSV"
    add("--rows", type=natural, metavar="N", help=f"show N rows, or with 0 all (default: {usual})")


def natural(text: str) -> int:
    if not text.isdecimal() or len(text) > 12:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number of 0 or more")
    return int(text)


def positive(text: str) -> int:
    if not text.isdecimal() or not natural(text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number of 1 or more")
    return int(text)


def row_limit(args: argparse.Namespace) -> int | None:
    rows: int | None = args.rows
    return USUAL_ROWS if rows is None and args.format in ("table", "markdown") else rows or None


def with_program(profile: Profile, program: Path | None) -> Profile:
    if program is None:
        return profile
    if not program.is_file():
        raise RegressgateError(f"{program}: there is no such file. Give --program the .pte that was run.")
    return with_program_size(profile, program.stat().st_size)


@contextlib.contextmanager
def reading(file: Path) -> Iterator[None]:
    """Says now and then on stderr that a long read is still going on."""
    done = threading.Event()

    def tell() -> None:
        waited_s = 0.0
        while not done.wait(_TELL_EVERY_S):
            waited_s += _TELL_EVERY_S
            size = units.quantity(file.stat().st_size, "bytes")
            warn("regressgate", [f"still reading {file} ({size}) after {waited_s:g} s"])

    thread = threading.Thread(target=tell)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def warn(label: str, messages: Iterable[str]) -> None:
    for message in messages:
        print(escape.line(f"{label}: {message}"), file=sys.stderr)


def print_json(value: object) -> None:
    print(json_for_stdout(value))


def json_for_stdout(value: object) -> str:
    """ASCII, so that it is valid in any encoding, and with no `##[`, which a CI runner would obey."""
    return json.dumps(msgspec.to_builtins(value), indent=1, allow_nan=False).replace("##", "#\\u0023")
