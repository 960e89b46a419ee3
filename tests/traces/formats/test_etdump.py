"""ETDumps from the real runtime, against ExecuTorch's own Inspector."""

import struct
from statistics import fmean, median

import numpy as np
import pytest

from regressgate.traces import View
from regressgate.traces.formats.etdump.events import (
    EXECUTE,
    NO_UNIT_NOTE,
    TAX,
    event_times,
    executions,
    run_profiles,
)
from regressgate.traces.formats.etdump.values import instruction_ops, logged_values, save_intermediates
from regressgate.traces.source import (
    DamagedTraceError,
    TraceOptionError,
    opened,
)
from tests.traces.samples import FILES, content, expected, read, refusal, rows, written

INSPECTED = expected("executorch")  # what the Inspector said when the files were made
both = pytest.mark.parametrize("name", ["portable", "xnnpack"])


def inspected_ns(name, fits):
    return sum(sum(event["ns"]) for event in INSPECTED[name] if fits(event["name"]))


@both
def test_the_event_table_is_the_inspectors(name):
    ours = event_times(FILES / f"{name}.etdp", View(unit="ns"))
    for event, theirs in zip(ours, INSPECTED[name], strict=True):
        assert (event.name, event.instruction or 0, event.count) == (theirs["name"], theirs["instruction"], 3)
        assert [event.min, event.median, event.mean, event.max] == [
            f(theirs["ns"]) for f in (min, median, fmean, max)
        ]


@both
def test_the_tax_counts_a_delegate_once(name):
    total = inspected_ns(name, EXECUTE.__eq__)
    in_ops = inspected_ns(name, lambda event: event.startswith(("native_call_", "DELEGATE_CALL")))
    profile = read(f"{name}.etdp", unit="ns")
    assert (profile.total, sum(op.self_time for op in profile.ops)) == (total, in_ops)
    assert profile.figures == ((TAX, "%", pytest.approx(100 * (total - in_ops) / total)),)
    assert 0 < profile.figures[0][2] < 100


def test_the_unit_is_the_users_to_state(wording):
    unstated, cycles, micro = (read("portable.etdp", unit=unit) for unit in (None, "cycles", "us"))
    assert (unstated.unit, cycles.unit, micro.unit) == ("ticks", "cycles", "ns")
    assert unstated.total == cycles.total == micro.total / 1000
    assert (unstated.notes, cycles.notes) == ((NO_UNIT_NOTE,), ())
    wording(NO_UNIT_NOTE)


def test_each_execution_is_an_iteration():
    totals = INSPECTED["portable"][-1]["ns"]
    assert [run.total for run in run_profiles(FILES / "portable.etdp")] == totals
    warm = read("portable.etdp", unit="ns", warmup=1, by="node")
    assert (warm.total, rows(warm)["native_call_relu.out @2"][0]) == (fmean(totals[1:]), 1)


@both
def test_outputs_and_tensors_are_the_inspectors(name, tmp_path):
    (output,), logged = logged_values(FILES / f"{name}.etdp", FILES / f"{name}.bin")
    assert output.shape == (2, 3)
    np.testing.assert_allclose(output.ravel(), INSPECTED["output"], rtol=1e-5)
    ops = instruction_ops(FILES / f"{name}.etrecord")
    calls = [event for event in INSPECTED[name] if event["name"].endswith("_CALL")]
    for file, theirs in zip(save_intermediates(logged, ops, tmp_path), calls, strict=True):
        with np.load(file) as saved:
            assert [saved[key].ravel().tolist() for key in saved] == theirs["tensors"]
        assert sorted(ops[theirs["instruction"]]) == sorted(theirs["ops"])
        assert file.name.startswith(f"{theirs['instruction']:04}-aten.")


def test_the_wrong_buffer_or_record_is_refused(tmp_path, wording):
    dump = FILES / "portable.etdp"
    with pytest.raises(TraceOptionError) as short:
        logged_values(dump, written(tmp_path / "short", content("portable.bin")[:64]))
    with pytest.raises(DamagedTraceError) as no_record:
        instruction_ops(dump)
    assert short.value.path == no_record.value.path == dump
    wording(short.value, no_record.value)


@pytest.mark.parametrize("chosen", [slice(0, 1), slice(None)], ids=["one event", "one execution"])
def test_zeroed_timestamps_are_a_gap(tmp_path, chosen, wording):
    data = content("portable.etdp")
    with opened(FILES / "portable.etdp") as source:
        for event in executions(source)[1][chosen]:
            for time in (event.start, event.start + event.duration):
                data = data.replace(struct.pack("<Q", time), bytes(8))
    wording(*read(written(tmp_path / "zeroed", data)).gaps)


def test_options_that_do_not_fit_are_refused(wording):
    wording(refusal(TraceOptionError, "portable.etdp", step="x"))
    wording(refusal(TraceOptionError, "portable.etdp", by="kernel"))
