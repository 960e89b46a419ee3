"""torch.profiler's Chrome traces, against its own averages, and with its known faults."""

import json

import pytest

from regressgate.traces.source import DamagedTraceError
from tests.traces.gpu_files import write_events
from tests.traces.samples import PARSERS_WORDS, content, expected, read, refusal, rows, written


def test_torch_ops_agree_with_key_averages():
    ours = rows(read("torch.json.gz"), "cpu")
    for name, (count, self_ns) in expected("torch").items():
        inner = 3 * (name == "aten::sum")  # key_averages folds an op into a caller of the same name
        assert ours[name] == (count + inner, pytest.approx(self_ns, abs=2))


def test_torch_steps_are_iterations():
    whole, warm = read("torch.json.gz"), read("torch.json.gz", warmup=1)
    assert (whole.iterations, rows(whole)["ProfilerStep"][0], rows(whole)["aten::addmm"][0]) == (3, 3, 6)
    assert (warm.iterations, rows(warm)["ProfilerStep"][0], rows(warm)["aten::addmm"][0]) == (1, 1, 2)


@pytest.mark.parametrize(
    ("by", "row"),
    [
        ("module", "Linear_1"),
        ("layer", "Sequential_0/ReLU_0"),
        ("direction", "backward"),
        ("shape", "aten::addmm [[32], [8, 16], [16, 32], [], []]"),
    ],
)
def test_torch_ops_add_up_in_every_grouping(by, row):
    grouped, plain = rows(read("torch.json.gz", by=by)), rows(read("torch.json.gz"), "cpu")
    assert row in grouped
    assert sum(time for _, time in grouped.values()) == sum(time for _, time in plain.values())


def test_some_zeroed_operators_among_nanosecond_times_are_a_gap(tmp_path, wording):
    events = json.loads(content("torch.json.gz"))["traceEvents"]
    events = [each | {"dur": 0} if each["name"] == "aten::t" else each for each in events]
    wording(*read(write_events(tmp_path / "trace", events)).gaps)


def test_zeroed_operators_are_a_gap(tmp_path, wording):
    for zeros in ({"ts": 0}, {"dur": 0}, {"ts": 0, "dur": 0}):
        events = [each | zeros for each in json.loads(content("torch.json.gz"))["traceEvents"]]
        wording(*read(write_events(tmp_path / "trace", events)).gaps)


@pytest.mark.parametrize(
    ("written_as", "name"),
    [
        (rb'"name": "C:\new\Users\x.py(3): f"', r"C:\new\Users\x.py(3): f"),
        (b'"name": "say "hi", twice"', 'say "hi", twice'),
        (b'"name": "tab\there\x01"', "tab\there\x01"),
        (b'"name": "caf\xe9"', "caf\ufffd"),
        (b'"name": "forward", "occupancy": N/A, "rate": inf', "forward"),
    ],
    ids=["backslashes", "quotes", "control characters", "not UTF-8", "bare words"],
)
def test_torchs_own_invalid_json_is_read_with_a_note(tmp_path, written_as, name, wording):
    broken = content("torch.json.gz").replace(b'"name": "forward"', written_as)
    profile, whole = read(written(tmp_path / "trace", broken)), rows(read("torch.json.gz"))
    assert rows(profile) == {name if key == "forward" else key: row for key, row in whole.items()}
    wording(*profile.notes)


def test_nanoseconds_on_an_epoch_time_are_kept(tmp_path):
    times = {"outer": ("1700000000000000.001", "0.100"), "inner": ("1700000000000000.051", "0.050")}
    times["next"] = ("1700000000000000.101", "0.010")
    events = (
        f'{{"ph":"X","cat":"cpu_op","name":"{n}","ts":{ts},"dur":{dur}}}' for n, (ts, dur) in times.items()
    )
    path = written(tmp_path / "trace", f'{{"traceEvents":[{",".join(events)}]}}')
    assert rows(read(path)) == {"outer": (1, 50), "inner": (1, 50), "next": (1, 10)}


@pytest.mark.parametrize("unit", [b'"name":"x', b'\\"', b'"name" '], ids=["open", "escaped", "no colon"])
def test_repairing_hopeless_json_ends(tmp_path, unit, wording):
    """A pattern that searches on from every quote would take minutes here."""
    wording(
        refusal(
            DamagedTraceError,
            written(tmp_path / "trace", b'{"traceEvents":[{"ph":"X",%b}]}' % (unit * 100_000)),
        ),
        foreign=PARSERS_WORDS,
    )
