"""`regressgate diff` against HolisticTraceAnalysis's TraceDiff: `python -m benchmarks.traces_hta`.

That library is installed into a virtual environment of its own, `.tools/hta`, on the first run.
"""

import argparse
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from tabulate import tabulate

from benchmarks.trace_files import write_chrome
from benchmarks.traces import measure

ENVIRONMENT = Path(".tools/hta")
# Its declared dependencies include JupyterLab, which TraceDiff never imports.
INSTALLS = (
    ["--no-deps", "HolisticTraceAnalysis==0.5.0"],
    ["networkx", "numpy", "pandas<3", "plotly", "psutil", "pydot", "pyyaml"],
)
# Each prints the seconds from after its imports to its finished diff of CPU ops and GPU kernels.
THEIRS = """
import sys, time
from hta.trace_diff import TraceDiff
start = time.perf_counter()
table = TraceDiff.compare_traces(sys.argv[1], sys.argv[2])
assert len(table)
print(time.perf_counter() - start)
"""
OURS = """
import sys, time
import regressgate.traces.formats.torch
from regressgate import diff, read_trace
start = time.perf_counter()
comparison = diff(read_trace(sys.argv[1]), read_trace(sys.argv[2]))
assert comparison.ops
print(time.perf_counter() - start)
"""


def their_python() -> str:
    python = ENVIRONMENT / "bin" / "python"
    if not (ENVIRONMENT / "ready").exists():
        venv.create(ENVIRONMENT, with_pip=True, clear=True)
        for packages in INSTALLS:
            subprocess.run([python, "-m", "pip", "install", "-q", *packages], check=True, stdout=sys.stderr)
        (ENVIRONMENT / "ready").touch()
    return str(python)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=100_000, help="on each side")
    parser.add_argument("--python", help="an interpreter that has HolisticTraceAnalysis already")
    args = parser.parse_args()
    python = args.python or their_python()
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, side) for side in ("base", "head")]
        files = [str(folder / "trace.json") for folder in folders]
        for seed, folder in enumerate(folders):
            folder.mkdir()
            events = write_chrome(folder / "trace.json", events=args.events, seed=seed)
        theirs = [measure([python, "-c", THEIRS, *map(str, folders)]) for _ in range(3)]
        ours = [measure([sys.executable, "-c", OURS, *files]) for _ in range(3)]
        command, _, _ = measure([sys.executable, "-m", "regressgate", "diff", *files], repeats=3)
    inside = [min(float(printed.split()[-1]) for _, _, printed in runs) for runs in (ours, theirs)]
    whole = [command, min(seconds for seconds, _, _ in theirs)]
    rows = [
        [what, f"{own:.2f} s", f"{other:.2f} s", f"{other / own:.1f}"]
        for what, (own, other) in (("After imports", inside), ("Whole process", whole))
    ]
    headers = [f"Diff of {events:,} events a side", "regressgate", "TraceDiff", "Times faster (target 5)"]
    print(tabulate(rows, headers, tablefmt="github", disable_numparse=True))


if __name__ == "__main__":
    main()
