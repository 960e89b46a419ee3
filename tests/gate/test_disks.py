"""Folders that cannot be written, and disks that fill up."""

import errno
import os
import sys

import pytest

from tests.gate.projects import leftovers, plain_project, processes_of, with_baseline

# Root may write anywhere, unless it gives that right up.
WITHOUT_PRIVILEGE = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
UPDATE = [sys.executable, "-m", "regressgate", "update-baseline"]
GATE = [sys.executable, "-m", "pytest", "--regressgate", "--regressgate-against=HEAD"]


def advice_after(code, text):
    """The rest of the last line that gives the system's words for this error."""
    _, found, rest = text.rpartition(f"{os.strerror(code)}. ")
    assert found, text
    return rest.splitlines()[0]


@pytest.mark.parametrize(
    ("command", "folder", "status"), [(UPDATE, "baselines", 2), (GATE, "regressgate-report", 4)]
)
def test_a_read_only_folder_is_named_before_anything_is_measured(scratch, command, folder, status, wording):
    plain_project(scratch)
    scratch.edit("bench.py", "    def step():", "    open('ran', 'w')\n    def step():")
    (scratch.root / folder).mkdir(mode=0o555)
    outcome = scratch.run(*WITHOUT_PRIVILEGE, *command)
    assert (outcome.status, (scratch.root / "ran").exists()) == (status, False)
    assert folder in outcome.stderr
    wording(advice_after(errno.EACCES, outcome.stderr))
    assert "Traceback" not in outcome.text


@pytest.mark.parametrize("command", [UPDATE, GATE], ids=["update", "gate"])
def test_a_disk_without_room_fails_clearly_and_keeps_the_baseline(scratch, command, wording):
    with_baseline(scratch, budget="1ms")
    before = (scratch.root / "baselines/w.json").read_bytes()
    scratch.env["PYTHONDONTWRITEBYTECODE"] = "1"
    outcome = scratch.run("prlimit", "--fsize=600", *command)
    assert outcome.status != 0
    wording(advice_after(errno.EFBIG, outcome.text))
    assert "Traceback" not in outcome.text
    assert [path.read_bytes() for path in (scratch.root / "baselines").iterdir()] == [before]
    assert (processes_of(scratch), leftovers(scratch)) == ([], [])
