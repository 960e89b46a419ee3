"""Where the recorded traces are, and short ways to look at a profile."""

import gzip
import io
import json
import os
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pytest

from regressgate.cli import main
from regressgate.traces import View, read_trace
from tests.scratch import Outcome

FILES = Path(__file__).parent / "files"
PUBLIC = Path(__file__).parents[3] / "shared" / "traces"  # other people's recordings, not in the repository
PARSERS_WORDS = r"(?<=damaged \().*(?=\))"  # of zlib, SQLite or a JSON decoder, within our message
needs_public = pytest.mark.skipif(not PUBLIC.is_dir(), reason="../shared/traces is absent")


def need(what, found):
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is needed; .ci/run installs it")
    return found


def content(name):
    data = (FILES / name).read_bytes()
    return gzip.decompress(data) if name.endswith(".gz") else data


def expected(tool):
    return json.loads(content(f"{tool}.expected.json"))


def written(path, data):
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def read(path, **view):
    return read_trace(FILES / path, View(**view))


def refusal(kind, path, **view):
    """The error, which must be of exactly this kind, and begin with the file's name."""
    with pytest.raises(kind) as caught:
        read(path, **view)
    assert (type(caught.value), caught.value.path) == (kind, FILES / path)
    assert str(caught.value).startswith(f"{FILES / path}: ")
    return caught.value


def rows(profile, domain=None):
    return {op.name: (op.count, op.self_time) for op in profile.ops if domain in (None, op.domain)}


def cli(*arguments):
    """Runs the command in this process."""
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        try:
            status = main([str(word) for word in arguments])
        except SystemExit as stop:
            status = stop.code
    outcome = Outcome(status, out.getvalue(), err.getvalue())
    if "json" in arguments and outcome.stdout:
        outcome.report = json.loads(outcome.stdout)
    return outcome
