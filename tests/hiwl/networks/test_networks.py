import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hiwl_jax.networks import NetworkConfig, build_network
from hiwl_jax.networks.tiled_decoder import fold
from hiwl_jax.networks.tiled_encoder import cells_to_pixels
from hiwl_jax.training import PRESETS

pytestmark = pytest.mark.usefixtures("quick_compiling")
SMALL = dataclasses.replace(PRESETS["smoke"].network, decoder_width=2, max_change=2.0)


@pytest.mark.parametrize("architecture", ["tiled", "deep"])
def test_both_architectures_share_an_interface_and_obey_the_cap(architecture, crops):
    network = build_network(dataclasses.replace(SMALL, architecture=architecture))
    covers, signs = crops[:4, :32, :32] / 255, jax.random.rademacher(jax.random.key(1), (4, 8), jnp.float32)

    @jax.jit
    def run():
        bound = network.bind(network.initial_params(jax.random.key(0)))
        return bound.residual(covers, signs), bound.residual(covers, -signs), bound.decode(covers, covers[..., :1])

    residuals, opposite, logits = run()
    assert residuals.shape == covers.shape
    assert 1.5 < 255 * np.abs(residuals).max() <= 2.0001
    assert not np.allclose(residuals, opposite)
    assert logits.shape[1:] == (4, 8)


def test_the_paper_preset_builds_at_the_authors_widths():
    params = jax.eval_shape(build_network(PRESETS["paper"].network).initial_params, jax.random.key(0))["params"]
    assert params["encoder"]["Conv_3"]["kernel"].shape == (3, 3, 3, 256)
    assert [params["decoder"][f"Conv_{level}"]["bias"].size for level in range(4)] == [96, 192, 384, 768]


def test_the_shipped_carriers_are_orthogonal(model):
    carriers = build_network(model.config).bind(model.params).carriers()
    rows = np.reshape(carriers, (len(carriers), -1))
    np.testing.assert_allclose(rows @ rows.T * len(rows) / rows.shape[1], np.eye(len(rows)), atol=1e-3)


def test_cells_interpolate_a_wave_exactly():
    def wave(pixels):
        return np.cos(2 * np.pi * (3 * pixels[:, None] + pixels) / 18 + 1)

    pixels = cells_to_pixels(wave(2 * np.arange(9) + 0.5)[None, ..., None], 40, 40)
    np.testing.assert_allclose(pixels[0, ..., 0], wave(np.arange(40)), atol=1e-5)


def test_folding_is_the_transpose_of_repeating():
    rng = np.random.default_rng(0)
    tile, image = rng.normal(size=(5, 5, 2)), rng.normal(size=(12, 17, 2))
    repeated = np.tile(tile, (3, 4, 1))[:12, :17]
    assert np.sum(fold(jnp.array(image[None]), 5) * tile) == pytest.approx(np.sum(image * repeated), abs=1e-3)


@pytest.mark.parametrize(
    "change", [{"architecture": "wide"}, {"image_size": 100}, {"tile_size": 33}, {"bits": 900}, {"psnr": np.nan}]
)
def test_impossible_settings_are_named(change):
    with pytest.raises(ValueError, match=next(iter(change))):
        NetworkConfig(**change)
