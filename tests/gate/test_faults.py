"""Workloads that misbehave, and runs that are interrupted."""

import signal
import sys

import pytest

from tests.gate.projects import BENCH, DEFAULTS, EITHER_SIDE, leftovers, processes_of, wait_for, with_baseline

MISBEHAVING = """
import ctypes, os, random, signal, subprocess, sys, time

def raises():
    return lambda: {}["weights"]

def segfaults():
    return lambda: ctypes.string_at(0)

def exits():
    return lambda: sys.exit(0)

def killed():
    return lambda: os.kill(os.getpid(), signal.SIGKILL)

def hangs():
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=True)
    return lambda: time.sleep(600)

def floods():
    return lambda: print("x" * 1_000_000)

def unseeded():
    return lambda: [random.SystemRandom().random() for _ in range(4)]

def not_a_number():
    return lambda: float("nan")

def infinite():
    return lambda: [1.0, float("inf")]

def waits(sign):
    def step():
        open(sign, "w").close()
        time.sleep(600)
    return step
"""


def test_a_workload_that_misbehaves_costs_only_its_own_item(scratch, wording):
    scratch.write("bench.py", BENCH)
    scratch.write("bad.py", MISBEHAVING)
    failing = ("raises", "segfaults", "exits", "killed", "hangs")
    workloads = {
        name: {"factory": f"bad:{name}"}
        for name in (*failing, "floods", "unseeded", "not_a_number", "infinite")
    }
    workloads["hangs"]["timeout"] = "3s"
    scratch.declare(DEFAULTS | {"threshold": "1000%"}, **workloads, sound={})
    scratch.commit()
    outcome = scratch.gate(against="HEAD")

    assert [name for name, verdict in outcome.verdicts.items() if verdict == "error"] == list(failing)
    assert (outcome.status, outcome.verdicts["sound"], outcome.verdicts["floods"]) == (1, "pass", "pass")
    types = [outcome.workload(name)["reason_type"] for name in ("raises", "segfaults", "killed", "hangs")]
    assert types == ["raised-error", "died-error", "died-error", "timed-out-error"]
    reason = {name: outcome.workload(name)["reason"] for name in failing}
    assert "KeyError: 'weights'" in reason["raises"]
    assert all("bad.py" in reason[name] for name in ("raises", "segfaults", "hangs"))
    assert "Segmentation fault" in reason["segfaults"]
    wording(reason["killed"].splitlines()[0], foreign=EITHER_SIDE)
    assert "timeout" in reason["hangs"]
    assert "unsteady-output" in outcome.workload("unseeded")["note_types"]
    assert "non-finite-output" in outcome.workload("not_a_number")["note_types"]
    assert "non-finite-output" in outcome.workload("infinite")["note_types"]
    assert len(outcome.text) < 100_000
    assert (processes_of(scratch), leftovers(scratch)) == ([], [])


@pytest.fixture(autouse=True)
def heeded_signals():
    """A run in the background or under nohup ignores these, and its children would inherit that."""
    ignored = [sent for sent in (signal.SIGINT, signal.SIGHUP) if signal.getsignal(sent) == signal.SIG_IGN]
    for sent in ignored:
        signal.signal(sent, lambda *_: None)
    yield
    for sent in ignored:
        signal.signal(sent, signal.SIG_IGN)


@pytest.fixture
def waiting_gate(scratch):
    sign = scratch.root.parent / "running"
    scratch.write("bad.py", MISBEHAVING)
    scratch.declare(DEFAULTS, w={"factory": "bad:waits", "params": {"sign": str(sign)}})
    scratch.commit()
    gate = scratch.start(sys.executable, "-m", "pytest", "--regressgate", "--regressgate-against=HEAD")
    wait_for(sign.exists)
    return gate


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupted_run_leaves_nothing_but_an_incomplete_report(scratch, waiting_gate, sent):
    waiting_gate.send_signal(sent)
    waiting_gate.communicate()
    assert waiting_gate.returncode == pytest.ExitCode.INTERRUPTED
    assert (scratch.report()["complete"], scratch.report()["passed"]) == (False, False)
    assert (processes_of(scratch), leftovers(scratch)) == ([], [])


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_update_keeps_the_old_baseline(scratch, sent):
    with_baseline(scratch, budget="1ms")
    before, sign = (scratch.root / "baselines/w.json").read_bytes(), scratch.root.parent / "running"
    scratch.write("bad.py", MISBEHAVING)
    scratch.declare(DEFAULTS, w={"factory": "bad:waits", "params": {"sign": str(sign)}})
    update = scratch.start(sys.executable, "-m", "regressgate", "update-baseline")
    wait_for(sign.exists)
    update.send_signal(sent)
    assert "Traceback" not in update.communicate()[1]
    wait_for(lambda: not processes_of(scratch))
    assert [path.read_bytes() for path in (scratch.root / "baselines").iterdir()] == [before]
    assert sent == signal.SIGKILL or (update.returncode, leftovers(scratch)) == (130, [])


def test_workers_die_with_a_killed_gate(scratch, waiting_gate):
    waiting_gate.kill()
    waiting_gate.communicate()
    wait_for(lambda: not processes_of(scratch))
    assert scratch.report()["passed"] is False


def test_the_next_run_removes_a_killed_ones_folders_and_not_a_live_ones(scratch, waiting_gate):
    scratch.write("bench.py", BENCH)
    scratch.declare(DEFAULTS, w={})
    in_use = leftovers(scratch)
    assert scratch.cli("profile", "w").status == 0
    assert sorted(leftovers(scratch)) == sorted(in_use) != []
    waiting_gate.kill()
    waiting_gate.communicate()
    wait_for(lambda: not processes_of(scratch))
    assert scratch.cli("profile", "w").status == 0
    assert leftovers(scratch) == []


def test_a_build_dies_with_a_killed_gate(scratch):
    sign = scratch.root.parent / "building"
    scratch.write("bench.py", BENCH)
    scratch.declare(DEFAULTS, w={"build": f"true & wait; touch {sign}; sleep 600 | cat"})
    gate = scratch.start(sys.executable, "-m", "regressgate", "profile", "w")
    wait_for(sign.exists)
    gate.kill()
    gate.communicate()
    wait_for(lambda: not processes_of(scratch))


def test_a_cache_that_cannot_be_written_is_named_with_the_fix(scratch):
    scratch.write("bench.py", BENCH)
    scratch.declare(DEFAULTS, w={"build": "true"})
    scratch.commit()
    scratch.env["REGRESSGATE_CACHE"] = str(scratch.root / "bench.py")
    workload = scratch.gate(against="HEAD").workload("w")
    assert (workload["reason_type"], "REGRESSGATE_CACHE" in workload["reason"]) == ("build-error", True)


@pytest.mark.parametrize(
    ("workload", "said"),
    [
        ("{kind: python, factory: 'absent:make', profiler: none}", "absent:make"),
        ("{kind: python, factory: 'bench:mkae', profiler: none}", "mkae"),
        ("{kind: onnx, params: {model: models/absent.onnx}}", "models/absent.onnx"),
    ],
)
def test_a_missing_thing_is_reported_with_its_line_before_anything_runs(scratch, workload, said):
    scratch.write("bench.py", "def make():\n    open('ran', 'w')\n")
    first = "{kind: python, factory: 'bench:make', profiler: none}"
    scratch.write("configs/w.yaml", f"regressgate: 1\nworkloads:\n  first: {first}\n  second: {workload}\n")
    outcome = scratch.cli("update-baseline")
    assert (outcome.status, (scratch.root / "ran").exists()) == (2, False)
    assert "configs/w.yaml:4: workload 'second'" in outcome.stderr
    assert said in outcome.stderr
    assert "Traceback" not in outcome.stderr
