"""Paths, floats, batches, JAX arrays and PyTorch tensors, in a process that has other work to do."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import hiwl_jax

OLD_MARK = Path(__file__).parents[2] / "format_1/pictures/public_text.jpg"


@pytest.fixture(scope="module")
def batch(photo):
    return np.stack([photo[40:296, left : left + 320] for left in (60, 160, 260)])


@pytest.fixture(scope="module")
def quick(marker):
    return lambda image, payload="x", **options: marker.embed(image, payload, verify=False, **options)


@pytest.fixture(scope="module")
def expected(quick, batch):
    return np.stack([quick(picture) for picture in batch])


def test_a_batch_takes_a_payload_for_each_picture(marker, batch):
    payloads = ["first", b"\2", "third"]
    marked = marker.embed(batch, payloads)
    assert [reading.payload for reading in marker.read(marked)] == payloads
    assert [[each.payload for each in found] for found in marker.read_all(list(marked[:2]))] == [["first"], [b"\2"]]
    with pytest.raises(hiwl_jax.AlreadyMarkedError, match="Picture 1 of the batch") as caught:
        marker.embed([batch[0], marked[1]], "again")
    assert (caught.value.index, caught.value.payload) == (1, b"\2")


def test_a_batch_is_marked_as_its_pictures_would_be(quick, batch, expected):
    np.testing.assert_array_equal(quick(batch), expected)
    np.testing.assert_array_equal(quick(batch.transpose(0, 3, 1, 2)), expected.transpose(0, 3, 1, 2))
    np.testing.assert_array_equal(quick(batch[0].transpose(2, 0, 1), layout="CHW"), expected[0].transpose(2, 0, 1))
    greys = batch[..., 1]
    np.testing.assert_array_equal(quick(greys, layout="NHW")[2], quick(greys[2]))
    np.testing.assert_array_equal(quick(greys[:, None])[2, 0], quick(greys[2, ..., None])[..., 0])
    assert (quick(batch[:0]).shape, quick([])) == (batch[:0].shape, [])


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, jnp.bfloat16])
def test_floats_round_to_the_marked_picture(dtype, quick, batch, expected):
    marked = quick((batch[0] / 255).astype(dtype))
    assert marked.dtype == dtype
    np.testing.assert_array_equal(np.rint(255 * marked.astype(float)), expected[0])


def test_floats_keep_their_detail_and_survive_truncation(marker, quick, batch, expected):
    fine = ((batch[0] + np.random.default_rng(0).uniform(-0.4, 0.4, batch[0].shape)) / 255).clip(0, 1)
    marked, inside = quick(fine), (expected[0] > 0) & (expected[0] < 255)
    np.testing.assert_allclose(255 * (marked - fine)[inside], (expected[0] - batch[0].astype(int))[inside], atol=1e-3)
    assert 0 <= marked.min() < marked.max() <= 1
    assert marker.read((255 * marked).astype(np.uint8)).payload == marker.read(marked).payload == "x"
    assert marker.serials(fine) == marker.serials(batch[0])
    np.testing.assert_array_equal((255 * quick(batch[0] / np.float32(255))).astype(np.uint8), expected[0])


def test_a_jax_array_comes_back_as_one(quick, batch, expected):
    marked = quick(jnp.asarray(batch))
    assert isinstance(marked, jax.Array)
    np.testing.assert_array_equal(marked, expected)
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(quick)(batch)


def test_a_tensor_comes_back_as_one(marker, quick, batch, expected):
    torch = pytest.importorskip("torch")
    tensor = (torch.from_numpy(batch).permute(0, 3, 1, 2) / 255).requires_grad_()
    for given in (tensor, tensor[0], tensor[:1].bfloat16(), torch.from_numpy(batch[0])):
        marked = quick(given)
        assert (marked.shape, marked.dtype, marked.device) == (given.shape, given.dtype, given.device)
        first = marked if marked.ndim == 3 else marked[0]
        levels = (255 * first.float()).round().permute(1, 2, 0) if first.is_floating_point() else first
        np.testing.assert_array_equal(levels, expected[0])
    assert marker.read(quick(tensor[0])).payload == "x"


def test_a_path_gives_the_marked_files_bytes(marker, quick, batch, tmp_path):
    Image.fromarray(batch[0]).save(path := tmp_path / "a.png")
    original = path.read_bytes()
    as_path, as_text, as_image = quick((path, str(path), Image.open(path)))
    assert as_path == as_text == quick(original) and isinstance(as_image, Image.Image)
    assert path.read_bytes() == original
    (tmp_path / "b.png").write_bytes(as_path)
    assert marker.read(str(tmp_path / "b.png")).serial == marker.serials(path)[0]
    with pytest.raises(FileNotFoundError):
        marker.read(tmp_path / "absent.png")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda embed, x: embed(x[0] / 127.5 - 1), r"from -1 to 1; expected \[0, 1\]"),
        (lambda embed, x: embed(x / 1.0), r"Picture 0 of the batch: Got floats from 0 to 255"),
        (lambda embed, x: embed(x[0] * np.nan), "NaN"),
        (lambda embed, x: embed(x[0].astype(np.uint16)), "uint16.*expected uint8"),
        (lambda embed, x: embed(x[..., 0]), 'ambiguous.*"CHW".*"NHW"'),
        (lambda embed, x: embed(x[:2, ..., 0]), 'ambiguous. Pass layout="NHW"'),
        (lambda embed, x: embed(x[0, ..., :2]), "1, 3 or 4 channels"),
        (lambda embed, x: embed(x, layout="NCHW"), "expected one of NHWC"),
        (lambda embed, x: embed(x, ["a", "b"]), "2 payloads for 3 pictures"),
        (lambda embed, x: embed(x, ["a", "b", ""]), "empty"),
        (lambda embed, x: embed(x[0], ["a"]), "type list"),
        (lambda embed, x: embed(None), "expected a file's path"),
        (lambda embed, x: embed("https://example.com/a.png"), "path on this machine"),
    ],
)
def test_doubtful_input_is_explained(quick, batch, call, message):
    with pytest.raises(ValueError, match=message):
        call(quick, batch)


BESIDE_A_GENERATOR = """
import sys
sys.modules.update(dict.fromkeys(["imagecodecs", "simplejpeg", "pillow_heif", "tifffile"]))  # As if not installed.
import jax, numpy as np
from jax.extend import backend

# A second client stands for the GPU: JAX prefers it, and it counts its own arrays and programs.
backend.register_backend_factory("generator", jax._src.xla_bridge.make_cpu_client, priority=500)
settings = dict(jax.config.values)
import hiwl_jax, hiwl_jax.cli.train, hiwl_jax.training
from PIL import Image

photo, old = np.load(sys.argv[1]), np.asarray(Image.open(sys.argv[2]))
marker = hiwl_jax.Watermarker(b"a key")
assert marker.read(marker.embed(photo / 255, "x")[30:, 40:]).payload == "x"
assert marker.read(old, keys=[None]).format == 1
gpu = backend.get_backend()
assert gpu is not backend.get_backend("cpu") and not gpu.live_buffers() and not gpu.live_executables()
assert settings.items() <= jax.config.values.items() and "torch" not in sys.modules
model = hiwl_jax.load("hiwl-128")
assert gpu.live_buffers()
try:
    marker.read(sys.argv[2])
except ValueError as error:
    print(error)
"""


def test_arrays_need_no_codec_and_no_memory_on_the_default_device(batch, tmp_path):
    np.save(tmp_path / "photo.npy", batch[0])
    command = [
        sys.executable,
        "-c",
        BESIDE_A_GENERATOR,
        tmp_path / "photo.npy",
        OLD_MARK,
    ]
    environment = {name: value for name, value in os.environ.items() if name != "JAX_PLATFORMS"}
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert "pip install" in result.stdout, result.stderr
