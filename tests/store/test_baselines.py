import json
from dataclasses import replace

import pytest

from regressgate.gate.update import with_record
from regressgate.model.errors import RegressgateError
from regressgate.model.sample import Baseline
from regressgate.store.baselines import baseline_files, baseline_path, load_baseline, save_baseline
from tests.compare import synthetic
from tests.store.records import DECODERS_WORDS, WORKLOAD, record


@pytest.fixture
def saved(tmp_path):
    save_baseline(tmp_path, Baseline("w", record(), (record("B"),)))
    return baseline_path(tmp_path, "w")


def test_saving_what_was_loaded_changes_no_byte(saved):
    before = saved.read_bytes()
    save_baseline(saved.parent, load_baseline(saved.parent, "w"))
    assert saved.read_bytes() == before


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_baseline_saved_on_windows_reads_the_same(saved, encoding):
    clean = load_baseline(saved.parent, "w")
    saved.write_bytes(saved.read_text().replace("\n", "\r\n").encode(encoding))
    assert load_baseline(saved.parent, "w") == clean
    assert baseline_files(saved.parent) == [saved]


@pytest.mark.parametrize("first", ["format", "id", "records", "reference", "type"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_baseline_is_known_in_any_order_of_its_keys(saved, first, encoding):
    clean, data = load_baseline(saved.parent, "w"), json.loads(saved.read_bytes())
    ordered = {first: data[first]} | json.loads(json.dumps(data, sort_keys=True))
    saved.write_bytes(json.dumps(ordered, indent=4).encode(encoding))
    saved.with_name("theirs.json").write_text(json.dumps(ordered | {"type": "another tool's"}))
    assert baseline_files(saved.parent) == [saved]
    assert load_baseline(saved.parent, "w") == clean


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: "",
        lambda text: text[:900],
        lambda text: "[]",
        lambda text: text.replace('"format": 2,', '"format": 3,'),
        lambda text: text.replace(' "id"', '<<<<<<< HEAD\n "id"'),
        lambda text: text.replace('"parent": [0, ', '"parent": ['),
        lambda text: text.replace('"loops": 1', '"loops": NaN'),
        lambda text: text.replace('"id": "w"', '"id": "v"'),
    ],
    ids=["empty", "cut short", "no format", "newer format", "conflict", "lengths", "nan", "other id"],
)
def test_damage_is_an_error_that_names_the_file(saved, damage, wording):
    saved.write_text(damage(saved.read_text()))
    with pytest.raises(RegressgateError) as caught:
        load_baseline(saved.parent, "w")
    assert str(caught.value).startswith(str(saved))
    wording(caught.value, foreign=DECODERS_WORDS)


def test_ids_stay_inside_the_folder_and_apart_on_any_file_system(tmp_path):
    ids = ["a", "A", "../a", "/a", "a/b", "a b", "a-b", "é", "e", "con", "..", "x" * 400, "m[k=0.9]"]
    paths = [baseline_path(tmp_path, name) for name in ids]
    assert {path.parent for path in paths} == {tmp_path}
    assert len({path.name.lower() for path in paths}) == len(ids)
    assert all(path.name.isascii() and len(path.name) < 100 for path in paths)


def test_other_json_in_the_folder_is_not_ours(saved):
    (saved.parent / "accuracy.json").write_text('{"format": 1, "top1": 0.76}')
    assert baseline_files(saved.parent) == [saved]


def test_a_full_disk_leaves_the_old_baseline_whole(saved, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(RegressgateError, match="No space left on device"):
        save_baseline(saved.parent, Baseline("w", record(seed=5)))
    assert [path.read_bytes() for path in saved.parent.iterdir()] == [before]


def test_adding_a_machine_moves_neither_the_reference_nor_its_times():
    updated = with_record(Baseline("w", record("A")), record("B", seed=1), WORKLOAD)
    assert updated.records == (record("A"), record("B", seed=1))
    assert all(map(updated.is_current, updated.records))


def test_new_work_puts_other_machines_out_of_date_but_keeps_their_times():
    grown = synthetic.Code().with_ops(add=synthetic.Op(2, calls=12))
    updated = with_record(Baseline("w", record("A")), record("B", grown), WORKLOAD)
    assert (updated.reference.machine.cpu, updated.others) == ("B", (record("A"),))
    assert not updated.is_current(updated.others[0])
    caught_up = with_record(updated, record("A", grown), WORKLOAD)
    assert caught_up.others == (replace(record("A", grown), generation=2),)
