"""Runs a program once, and measures that program alone."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter_ns

from regressgate.worker import libc

_PR_SET_CHILD_SUBREAPER = 36
# The shell forks, says the child's id and exits. The child becomes the program when its input ends.
_ORPHAN = 'exec 3<&0; err=$1; shift; { read -r _ <&3; exec "$@" 3<&-; } 2>"$err" & echo $! >&2'


@dataclass(frozen=True)
class Launch:
    words: Sequence[str]
    folder: Path
    stdout: Path
    stderr: Path


@dataclass(frozen=True)
class Ending:
    status: int  # minus the signal that killed it
    elapsed_ns: int
    peak_bytes: int | None = None


def run_plainly(launch: Launch, environment: Mapping[str, str]) -> Ending:
    with launch.stdout.open("wb") as stdout, launch.stderr.open("wb") as stderr:
        start = perf_counter_ns()
        status = subprocess.call(
            launch.words,
            cwd=launch.folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
        )
        return Ending(status, perf_counter_ns() - start)


def run_measured(launch: Launch, environment: Mapping[str, str]) -> Ending:
    """Linux starts a process's peak memory at its parent's size, and a worker is large.

    So a small shell is the parent, and leaves the child to us. The fork stays out of the time as well.
    """
    if sys.platform != "linux":
        return run_plainly(launch, environment)
    libc.call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with (
        launch.stdout.open("wb") as stdout,
        subprocess.Popen(
            ["/bin/sh", "-c", _ORPHAN, "sh", launch.stderr, *launch.words],
            cwd=launch.folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=stdout,
            stderr=subprocess.PIPE,
        ) as shell,
    ):
        assert shell.stdin and shell.stderr
        pid = int(shell.stderr.read().split()[-1])
        shell.wait()
        libc.call("prctl", _PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
        start = perf_counter_ns()
        shell.stdin.close()
        _, status, usage = os.wait4(pid, 0)
        return Ending(os.waitstatus_to_exitcode(status), perf_counter_ns() - start, usage.ru_maxrss * 1024)
