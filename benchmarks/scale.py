"""Time and memory of the gate itself from 50 to 500 workloads: python -m benchmarks.scale

Each workload is a short Python function under cProfile, with a budget that buys the fewest samples.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

from tabulate import tabulate

from tests.gate.projects import BENCH
from tests.scratch import Scratch

COUNTS = (50, 500)
DEFAULTS = {
    "kind": "python",
    "factory": "bench:make",
    "profiler": "cprofile",
    "budget": "1ms",
    "threshold": "100%",
}
COMMANDS = {
    "update-baseline": ("regressgate", "update-baseline"),
    "stored": ("pytest", "--regressgate"),
    "paired": ("pytest", "--regressgate", "--regressgate-against=HEAD", "--regressgate-all"),
}


def cost(project, words):
    """Seconds, and the peak of the largest process in MiB."""
    started = time.monotonic()
    with tempfile.TemporaryFile() as log:
        quiet = [(os.POSIX_SPAWN_DUP2, log.fileno(), stream) for stream in (1, 2)]
        os.chdir(project.root)
        pid = os.posix_spawn(sys.executable, [sys.executable, "-m", *words], project.env, file_actions=quiet)
        _, status, usage = os.wait4(pid, 0)
        log.seek(0)
        assert status == 0, log.read()[-2000:].decode()
    return time.monotonic() - started, usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paired", action="store_true", help="leave out stored mode, which takes 20 minutes")
    rows = {name: {"": name} for name in (["paired"] if parser.parse_args().paired else COMMANDS)}
    for count in COUNTS:
        with tempfile.TemporaryDirectory() as folder:
            project = Scratch(Path(folder, "project"))
            project.write("bench.py", BENCH.replace("_000", "00"))
            project.declare(DEFAULTS, w={"matrix": {"size": list(range(count))}})
            for name in rows:
                project.commit()
                seconds, peak = cost(project, COMMANDS[name])
                rows[name] |= {f"Seconds, {count}": seconds, f"Peak MiB, {count}": peak}
                print(count, name, f"{seconds:.0f}s", file=sys.stderr)
    print(tabulate(rows.values(), "keys", "github", floatfmt=".0f"))


if __name__ == "__main__":
    main()
