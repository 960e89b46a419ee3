"""Runs a side's `build:` command."""

import os
import subprocess
import tempfile
from pathlib import Path

from regressgate.measure.processes import Side
from regressgate.model.errors import WorkloadError
from regressgate.worker.launch import wait_and_end

_SHORTEST_TIMEOUT_S = 3600.0  # `timeout:` is sized for an iteration, and compilers take longer


def build(side: Side) -> None:
    """In the side's root, with the side's interpreter first on PATH."""
    command = side.workload.build
    assert command
    path = os.pathsep.join([str(Path(side.python).parent), os.environ.get("PATH", os.defpath)])
    env = {**os.environ, "PATH": path, "PWD": str(side.project.root), **side.workload.env}
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            command if os.name == "nt" else f"set -e; {command}",  # or only its last line could fail it
            shell=True,
            cwd=side.project.root,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        status = wait_and_end(process, max(side.workload.timeout, _SHORTEST_TIMEOUT_S))
        if status != 0:
            outcome = "timed out" if status is None else f"exited with status {status}"
            log.seek(max(log.tell() - 4000, 0))
            said = log.read().decode(errors="replace")
            raise WorkloadError(f"`{command}` {outcome}.\n{said}").on(side.label)
