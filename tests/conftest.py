import importlib
import os

import jax
import numpy as np
import pytest
from PIL import Image
from skimage import data

import hiwl_jax

# For the workers and the processes that they start. Spinning BLAS threads would starve the others.
os.environ["OPENBLAS_NUM_THREADS"] = "1"


@pytest.fixture(scope="module")
def quick_compiling():
    """For modules that compile much and run little, and for the processes that they start."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
        jax.config.update("jax_disable_most_optimizations", True)
        yield
        jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(scope="session", autouse=True)
def compile_once(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(shared / "compiled")  # For the processes that tests start.
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
    jax.config.update("jax_compilation_cache_dir", str(shared / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.fixture(autouse=True)
def leave_the_process_alone(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setattr("watermark_common.cli.terminal.prepare_process", importlib.import_module)


@pytest.fixture(scope="session")
def crops():
    """Eight 128 x 128 crops of scikit-image's public-domain and CC0 photos."""
    photos = data.astronaut(), data.coffee(), data.chelsea(), data.rocket()
    return np.stack([photo[top : top + 128, 180:308] for top in (40, 170) for photo in photos])


@pytest.fixture(scope="session")
def photo_folder(crops, tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for index, crop in enumerate(crops):
        Image.fromarray(crop).save(folder / f"{index}.png")
    return folder


@pytest.fixture(scope="session")
def model():
    return hiwl_jax.load("hiwl-128")


@pytest.fixture(scope="session")
def bits():
    return np.random.default_rng(0).random(64) < 0.5


@pytest.fixture(scope="session")
def marked(model, crops, bits):
    return hiwl_jax.add_residual(crops, model.residual(bits))
