import numpy as np
import onnx
import onnx.parser
import pytest

from configs.onnx_encoder import build
from regressgate.model.errors import WorkloadError
from regressgate.workloads.onnx import KIND

TINY = {"layers": 1, "width": 16, "vocabulary": 11}
DIMS = {"batch_size": 2, "sequence_length": 5}


def model(text):
    return lambda: onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 20]> graph {text}')


IDENTITY = model(
    "(float[n, 3] x, float[n] y) => (float[n, 3] a, float[n] b) { a = Identity(x) b = Identity(y) }"
)


@pytest.fixture
def saved(bench):
    (bench.root / "models").mkdir()
    onnx.save(build(**TINY), "models/encoder.onnx", save_as_external_data=True, location="weights.bin")
    return {"model": "models/encoder.onnx", "dims": DIMS}


def test_a_file_with_external_data_gives_the_same_result_as_its_factory(bench, saved):
    from_file = bench.open("onnx", saved).call()
    from_factory = bench.open("onnx", {"args": TINY, "dims": DIMS}, factory=build).call()
    assert from_file["hidden"].shape == (2, 5, 16)
    np.testing.assert_array_equal(from_file["hidden"], from_factory["hidden"])


def test_the_model_and_its_weights_are_the_files_to_share(bench, saved):
    workload = bench.site("onnx", saved).workload
    assert KIND.files(workload, bench.root) == ("models/encoder.onnx", "models/weights.bin")


def test_missing_weights_are_named(bench, refused, saved):
    (bench.root / "models/weights.bin").unlink()
    with refused("params.model"):
        bench.open("onnx", saved)


@pytest.mark.parametrize(
    ("change", "key"),
    [
        pytest.param({"model": "models/encodr.onnx"}, "params.model", id="misspelt model"),
        pytest.param({"model": None}, "params.model", id="no model"),
        pytest.param({"dims": {"batch_size": 1}}, "params.dims", id="missing dimension"),
        pytest.param({"dims": {"batchsize": 1}}, "params.dims.batchsize", id="misspelt dimension"),
        pytest.param({"providers": ("QNNExecutionProvider", "cpu")}, "params.providers", id="provider"),
        pytest.param({"inputs": "absent.npz"}, "params.inputs", id="absent inputs"),
        pytest.param({"inputs": "models/weights.bin"}, "params.inputs", id="no npz"),
    ],
)
def test_a_wrong_setting_is_named_with_its_fix(bench, refused, saved, change, key):
    with refused(key, foreign=r"(?<=; it has )[\w, ]+"):
        bench.open("onnx", saved | change)


@pytest.mark.parametrize("content", [b"", b"<html>", b"version https://git-lfs"])
def test_a_file_that_is_no_model_is_explained(bench, refused, content):
    (bench.root / "m.onnx").write_bytes(content)
    with refused("params.model"):
        bench.open("onnx", {"model": "m.onnx"})


def test_generated_integers_cover_the_table_they_index_and_masks_hide_nothing(bench):
    lookup = model("""(int32[n] ids, int64[n] mask, int64[n] places, float[2] data)
        => (float[n] rows, int64[n] kept, float[n] picked) <float[3] table = {10, 11, 12}> {
            wide = Cast<to = 7>(ids)
            rows = Gather(table, wide)
            kept = Identity(mask)
            picked = Gather(data, places)
        }""")
    result = bench.open("onnx", {"dims": {"n": 200}}, factory=lookup).call()
    assert (set(result["rows"]), set(result["kept"]), len(result["picked"])) == ({10, 11, 12}, {1}, 200)


def test_a_dimension_without_a_name_is_set_by_input_and_axis(bench):
    unnamed = model("(float[2, ?] x) => (float[2, ?] y) { y = Relu(x) }")
    assert bench.open("onnx", {"dims": {"x.1": 7}}, factory=unnamed).call()["y"].shape == (2, 7)


def test_saved_inputs_are_fed_and_give_their_sizes_to_the_generated_ones(bench):
    np.savez("inputs.npz", x=np.full((4, 3), 7, np.float32))
    result = bench.open("onnx", {"inputs": "inputs.npz"}, factory=IDENTITY).call()
    assert (result["a"].sum(), result["b"].shape) == (84, (4,))


@pytest.mark.parametrize(
    "arrays",
    [{"x": np.ones((4, 3))}, {"x": np.ones((4, 2), np.float32)}, {"xx": np.ones(1)}, {"x": np.array([{}])}],
    ids=["dtype", "shape", "name", "objects"],
)
def test_saved_inputs_that_do_not_fit_are_refused(bench, refused, arrays):
    np.savez("inputs.npz", **arrays)
    with refused("params.inputs"):
        bench.open("onnx", {"inputs": "inputs.npz"}, factory=IDENTITY)


def test_a_model_that_fails_on_its_inputs_points_to_the_dims(bench, wording):
    mismatched = model("(float[a] x, float[b] y) => (float[a] z) { z = Add(x, y) }")
    with pytest.raises(WorkloadError) as caught:
        bench.open("onnx", {"dims": {"a": 2, "b": 3}}, factory=mismatched).call()
    wording(caught.value, foreign=r"(?s)(?<=\n).+")


def test_a_model_in_the_hubs_cache_runs_without_the_network(bench, refused, saved, monkeypatch):
    constants = pytest.importorskip("huggingface_hub.constants")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(bench.root / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    repo = bench.write("cache/models--owner--name/refs/main", "0" * 40).parents[1]
    blobs = (bench.root / "models").rename(repo / "blobs")
    snapshot = repo / "snapshots" / ("0" * 40) / "onnx"
    snapshot.mkdir(parents=True)
    for number, blob in enumerate(list(blobs.iterdir())):
        (snapshot / blob.name).symlink_to(blob.rename(blobs / str(number)))
    params = {"repo": "owner/name", "model": "onnx/encoder.onnx", "dims": DIMS}
    assert bench.open("onnx", params).call()["hidden"].shape == (2, 5, 16)
    with refused("params.repo", foreign=r"(?<=owner/name: ).*(?= Check both)"):
        bench.open("onnx", params | {"model": "other.onnx"})
