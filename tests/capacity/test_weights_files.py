"""Marking and verifying files of weights, each checked with its own makers' library."""

import hashlib
import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import onnx
import pytest
from flax import serialization
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from capacity_jax import Classifier, Key, embed_file, keygen, load_model, save_model, verify
from capacity_jax.cli import main

SHAPES = {"tokens": (600, 64), "up": (128, 64), "down": (64, 128), "conv": (32, 16, 3, 3)}
WEIGHTS = {name: np.random.default_rng(shape).normal(0, 0.02, shape).astype("f") for name, shape in SHAPES.items()}
OTHERS = {
    "bias": np.ones(64, "f"),
    "positions": np.arange(64)[None],
    "empty": np.zeros((0, 3), "f"),
    "step": np.array(3),
}
VERIFY = "verify --key my.key --commitment commitment.txt --checkpoint"


@pytest.fixture
def capacity(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    return lambda line: (main(line.split()), *capsys.readouterr())


def mark(capacity, checkpoint, output):
    Path("commitment.txt").write_text(capacity(f"keygen my.key --identity us --checkpoint {checkpoint}")[1])
    status, printed, error = capacity(f"embed --key my.key --checkpoint {checkpoint} --output {output}")
    assert status == 0, error
    return printed


@pytest.fixture
def marked(capacity):
    save_file(WEIGHTS, "clean.safetensors")
    mark(capacity, "clean.safetensors", "marked.safetensors")
    return load_file("marked.safetensors")


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_safetensors_keep_their_names_types_metadata_and_ties(dtype, capacity):
    weights = {name: array.astype(dtype) for name, array in WEIGHTS.items()}
    tied = {"head": weights["tokens"].copy(), "turned": weights["tokens"].T.copy()}
    save_file(weights | tied | OTHERS, "clean.safetensors", {"format": "pt", "licence": "é"})
    assert "0 errors in 256 bits" in mark(capacity, "clean.safetensors", "marked.safetensors")
    with safe_open("marked.safetensors", "numpy") as file:
        assert file.metadata() == {"format": "pt", "licence": "é"}
    found = load_file("marked.safetensors")
    np.testing.assert_equal({name: found[name] for name in OTHERS}, OTHERS)
    assert found["head"].tobytes() == found["tokens"].tobytes() == found["turned"].T.tobytes()
    for name, clean in weights.items():
        assert found[name].dtype == dtype
        assert np.std(found[name].astype("f") - WEIGHTS[name]) / np.std(clean.astype("f")) == pytest.approx(
            Key.load("my.key").mark.strengths[name if name != "tokens" else "head"], rel=0.1
        )
    assert [capacity(f"{VERIFY} {name}.safetensors")[0] for name in ("marked", "clean")] == [0, 1]


def test_a_mark_far_under_a_step_of_bfloat16_keeps_its_whole_amplitude(tmp_path):
    weights = np.random.default_rng(0).choice([-1, 1], (600, 600)) * np.random.default_rng(1).uniform(
        1.1, 1.9, (600, 600)
    )
    save_file({"w": weights.astype(ml_dtypes.bfloat16)}, clean := tmp_path / "clean.safetensors")
    key = keygen(clean, identity="us", strength=0.0005, secret=bytes(32))
    embed_file(clean, key, tmp_path / "marked.safetensors")
    verdict = verify(key, tmp_path / "marked.safetensors", key.commitment)
    assert (verdict.recovered, verdict.remaining) == (b"us", pytest.approx(1, abs=0.15))


def test_a_sharded_hub_folder_keeps_its_other_files_and_no_unmarked_copy(capacity):
    Path("hub/onnx").mkdir(parents=True)
    shards = {"model-1.safetensors": ["tokens", "up"], "model-2.safetensors": ["down", "conv"]}
    for shard, names in shards.items():
        save_file({name: WEIGHTS[name] for name in names}, f"blob-{shard}")
        Path("hub", shard).symlink_to(f"../blob-{shard}")  # As in the Hub's cache.
    index = json.dumps({"weight_map": {name: shard for shard, names in shards.items() for name in names}})
    kept = {"config.json": "{}", "model.safetensors.index.json": index, ".gitattributes": "*", "training_args.bin": "x"}
    for name, text in (kept | {"pytorch_model.bin": "unmarked", "onnx/model.onnx": "unmarked"}).items():
        Path("hub", name).write_text(text)
    assert "Left out hub/pytorch_model.bin" in mark(capacity, "hub", "marked")
    assert {path.name for path in Path("marked").rglob("*")} == {*kept, *shards}
    assert all(Path("marked", name).read_text() == text for name, text in kept.items())
    np.testing.assert_array_equal(load_file("hub/model-1.safetensors")["up"], WEIGHTS["up"])
    assert [capacity(f"{VERIFY} {name}")[0] for name in ("marked", "marked/model-2.safetensors", "hub")] == [0, 0, 2]
    assert "is inside hub" in capacity("embed --key my.key --checkpoint hub --output hub/marked")[2]
    Path("marked/model-1.safetensors").unlink()
    assert capacity(f"{VERIFY} marked")[0] == 0
    assert "lacks model-1.safetensors" in capacity("keygen new.key --identity us --checkpoint marked")[2]


@pytest.mark.parametrize("form", ["msgpack", "orbax"])
def test_flax_checkpoints_keep_their_tree(form, capacity):
    tree = {
        "params": {name: {"kernel": x.astype(ml_dtypes.bfloat16)} for name, x in WEIGHTS.items()},
        "step": 7,
        "run": "a",
    }
    if form == "msgpack":
        Path("clean").write_bytes(serialization.msgpack_serialize(tree))
    else:
        save_model(Classifier.of_weights(tree), "clean")
    mark(capacity, "clean", "marked")
    found = (
        serialization.msgpack_restore(Path("marked").read_bytes()) if form == "msgpack" else load_model("marked").params
    )
    assert (found["step"], found["run"], found["params"]["up"]["kernel"].dtype) == (7, "a", ml_dtypes.bfloat16)
    assert [capacity(f"{VERIFY} {name}")[0] for name in ("marked", "clean")] == [0, 1]


def test_the_evidence_names_the_file_the_threshold_and_the_reading(marked, capacity):
    Path("clean.safetensors").rename("moved.safetensors")
    assert "--clean" in capacity(f"{VERIFY} marked.safetensors")[2]
    assert "not the clean one" in capacity(f"{VERIFY} marked.safetensors --clean marked.safetensors")[2]
    record = json.loads(
        capacity(f"{VERIFY} marked.safetensors --clean moved.safetensors --significance 1e-9 --json")[1]
    )
    assert record["suspect_sha256"] == hashlib.sha256(Path("marked.safetensors").read_bytes()).hexdigest()
    assert (record["significance"], record["reading"]) == (1e-9, "all the weights that were found")
    assert [carrier["found_in"] for carrier in record["carriers"]][:1] == [["tokens"]]


@pytest.mark.parametrize("kind", ["F16", "BF16", "Q8_0", "Q4_0", "Q4_1"])
def test_a_gguf_suspect_is_verified(kind, marked, capacity):
    for name, arrays in (("stolen", marked), ("innocent", WEIGHTS)):
        writer, kind_number = gguf.GGUFWriter(f"{name}.gguf", "llama"), gguf.GGMLQuantizationType[kind]
        for at, array in enumerate(arrays[each] for each in ("tokens", "up", "down")):
            writer.add_tensor(f"blk.{at}", gguf.quantize(array, kind_number), raw_dtype=kind_number)
        for step in (
            writer.write_header_to_file,
            writer.write_kv_data_to_file,
            writer.write_tensors_to_file,
            writer.close,
        ):
            step()
    assert [capacity(f"{VERIFY} {name}.gguf")[0] for name in ("stolen", "innocent")] == [0, 1]


def onnx_graph(weights, storage):
    """One product with `weights` (rows, 64), stored as an exporter or a quantiser would."""
    node, rows = onnx.helper.make_node, len(weights)
    if storage == "constant":
        return [node("Constant", [], ["w"], value=onnx.numpy_helper.from_array(weights.T))], {}
    if storage == "uint8":
        scale = np.ptp(weights, 1) / 255
        zero = np.rint(-weights.min(1) / scale)
        whole = np.rint(weights.T / scale + zero).clip(0, 255).astype("u1")
        return [node("DequantizeLinear", ["q", "s", "z"], ["w"], axis=1)], {
            "q": whole,
            "s": scale,
            "z": zero.astype("u1"),
        }
    if storage == "4 bits":
        blocks = weights.reshape(rows, 2, 32)
        scale = np.abs(blocks).max(-1, keepdims=True) / 7
        whole = (np.rint(blocks / scale) + 8).astype("u1")
        packed = {"q": whole[..., ::2] | whole[..., 1::2] << 4, "s": scale.ravel()}
        return [node("MatMulNBits", ["x", "q", "s"], ["y"], K=64, N=rows, bits=4, block_size=32)], packed
    return [], {"w": weights.T}


@pytest.mark.parametrize("storage", ["plain", "external", "constant", "uint8", "4 bits"])
def test_an_onnx_suspect_is_verified(storage, marked, capacity):
    for name, arrays in (("stolen", marked), ("innocent", WEIGHTS)):
        nodes, stored = onnx_graph(arrays["tokens"], storage)
        graph = onnx.helper.make_graph(
            nodes, "g", [], [], [onnx.numpy_helper.from_array(x, n) for n, x in stored.items()]
        )
        onnx.save(onnx.helper.make_model(graph), f"{name}.onnx", save_as_external_data=storage == "external")
    assert [capacity(f"{VERIFY} {name}.onnx")[0] for name in ("stolen", "innocent")] == [0, 1]


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_bad_files_get_one_line_and_no_verdict_and_nothing_is_unpickled(marked, capacity):
    Path("old").mkdir()
    Path("old/pytorch_model.bin").write_bytes(pickle.dumps(Trap(), 2))
    with zipfile.ZipFile("model.pt", "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps(Trap(), 2))
    Path("cut.safetensors").write_bytes(Path("marked.safetensors").read_bytes()[:-9])
    Path("pointer.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
    Path("empty.safetensors").touch()
    Path("cut.gguf").write_bytes(b"GGUF\3\0\0\0\1")
    save_file({"qweight": np.random.default_rng(0).integers(2**31, size=(64, 64), dtype="i4")}, "packed.safetensors")
    before = Path("clean.safetensors").read_bytes()
    for line, message in (
        (f"{VERIFY} old", "safetensors.torch.save_file"),
        (f"{VERIFY} old/pytorch_model.bin", "is a pickle"),
        (f"{VERIFY} model.pt", "is a pickle"),
        (f"{VERIFY} cut.safetensors", "cut short"),
        (f"{VERIFY} cut.gguf", "cut short"),
        (f"{VERIFY} pointer.safetensors", "git lfs pull"),
        (f"{VERIFY} empty.safetensors", "holds no weights"),
        (f"{VERIFY} packed.safetensors", "packed integers"),
        ("keygen new.key --identity us --checkpoint packed.safetensors", "before it is quantised"),
        ("keygen new.key --identity us --checkpoint cut.gguf", "can only be verified"),
        ("keygen new.key --identity us --checkpoint clean.safetensors --scheme uchida", "--model and --data"),
        ("keygen new.key --identity us --checkpoint clean.safetensors --strength 3", "such as 0.01"),
        ("embed --key my.key --checkpoint clean.safetensors --output clean.safetensors", "exists"),
        ("embed --key my.key --checkpoint marked.safetensors --output twice.safetensors", "made for other weights"),
    ):
        status, output, error = capacity(line)
        assert (status, output, error.count("\n")) == (2, "", 1)
        assert message in error
    assert Path("clean.safetensors").read_bytes() == before
    assert not any(Path().glob("twice*")) and not any(Path().glob(".*")) and not Path("unpickled").exists()


def test_marking_and_verifying_safetensors_loads_no_jax(marked, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    lines = "embed --key my.key --checkpoint clean.safetensors --output again", f"{VERIFY} again"
    program = f"import sys; from capacity_jax.cli import main; assert [main(x.split()) for x in {lines}] == [0, 0]"
    subprocess.run([sys.executable, "-c", f"{program}; assert not {{'jax', 'scipy'}} & set(sys.modules)"], check=True)
    assert Path("again").read_bytes() == Path("marked.safetensors").read_bytes()


def test_a_stored_spread_mark_verifies_and_its_key_still_writes_the_same_coins(tmp_path):
    """The files in `format_2/models` stand for those that users have stored. Never make them again to pass a test."""
    stored = Path(__file__).parents[1] / "format_2/models"
    key, commitment = Key.load(stored / "spread.key"), (stored / "commitment.txt").read_text()
    verdict = verify(key, stored / "marked.safetensors", commitment)
    assert (verdict.errors, verdict.recovered, verdict.found) == (0, "Zoë".encode(), pytest.approx(1, abs=0.01))
    embed_file(stored / "clean.safetensors", key, tmp_path / "again.safetensors")
    again = load_file(tmp_path / "again.safetensors")["conv"]
    np.testing.assert_allclose(again, load_file(stored / "marked.safetensors")["conv"], atol=1e-7)
