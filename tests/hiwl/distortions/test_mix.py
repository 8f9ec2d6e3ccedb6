import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hiwl_jax.distortions import CATALOGUE, TABLE_1, distort, draw, parse_mix
from hiwl_jax.distortions.mix import slice_sizes
from hiwl_jax.distortions.spatial import warp

pytestmark = pytest.mark.usefixtures("quick_compiling")


def apply(text, images):
    mix = parse_mix(text)
    draws = draw(jax.random.key(0), mix, 1, len(images))
    return distort(mix, draws, images, jax.lax.stop_gradient(1 - images), jnp.full_like(images, 0.3))


def test_table_1_has_18_distortions():
    assert len(TABLE_1) == 18


@pytest.mark.parametrize("name", CATALOGUE)
def test_gradients_are_finite_on_flat_images_and_strengths_differ_by_image(name, crops):
    flat = np.broadcast_to(np.array([0, 0.6, 1])[:, None, None, None], (3, 32, 32, 3))
    images = jnp.concatenate([flat, np.stack([crops[0, ::4, ::4] / 255] * 5)])

    def total(images):
        distorted = apply(name, images)[0]
        return distorted.sum(), distorted

    gradient, distorted = jax.jit(jax.grad(total, has_aux=True))(images)
    assert np.isfinite(gradient).all()
    assert np.abs(gradient[3:]).max() > 0.05
    assert 0 <= distorted.min() <= distorted.max() <= 1
    assert (distorted[3] != distorted[4:]).any() == (name not in ("none", "greyscale", "crush_shadows", "small_copy"))


@pytest.mark.parametrize("name", ["crop", "pip", "padding", "rotate", "shear", "affine", "rotate+crop"])
def test_the_returned_transform_undoes_the_distortion(name):
    ramps = jnp.stack([*jnp.meshgrid(*[jnp.linspace(0, 1, 64)] * 2), jnp.zeros((64, 64))], -1)
    distorted, transforms = jax.jit(apply, static_argnums=0)(name, jnp.stack([ramps] * 4))
    restored, _ = jax.vmap(lambda image, matrix: warp(image, jnp.linalg.inv(matrix), 0.0))(distorted, transforms)
    assert np.abs(restored - ramps)[:, 22:42, 22:42].max() < len(name.split("+")) / 64  # A pixel for each warp.


@pytest.mark.parametrize("groups", [1, 3, 16])
def test_any_batch_size_follows_the_weights(groups):
    mix = parse_mix("jpeg:5, rotate:2, hue+jpeg")
    chains = jax.vmap(lambda key: draw(key, mix, groups, 1).chains)(jax.random.split(jax.random.key(0), 4000))
    np.testing.assert_allclose(np.bincount(chains.ravel()) / chains.size, [5 / 8, 2 / 8, 1 / 8], atol=0.025)


@pytest.mark.parametrize(("groups", "devices"), [(1, 1), (16, 1), (16, 4), (12, 3), (30, 5), (64, 8)])
def test_each_slice_is_just_large_enough_for_any_spin(groups, devices):
    mix = parse_mix("jpeg:5, rotate:2, hue+jpeg, crop:0.3")
    chains = jax.vmap(lambda key: draw(key, mix, groups, 1).chains)(jax.random.split(jax.random.key(0), 4000))
    counts = (np.asarray(chains).reshape(-1, groups // devices, 1) == np.arange(4)).sum(1)
    assert counts.max(0).tolist() == slice_sizes(mix, groups, devices)


def test_each_image_gets_its_own_chain_however_the_batch_is_shared(crops):
    mix, images = parse_mix("greyscale:2, none, gaussian_noise:2"), crops[:8, :16, :16] / np.float32(255)
    draws, run = draw(jax.random.key(1), mix, 4, 2), jax.jit(distort, static_argnums=(0, 5))
    whole, chains = np.asarray(run(mix, draws, images, images, images, 1)[0]), np.repeat(draws.chains, 2)
    assert (np.ptp(whole[chains == 0], axis=-1) == 0).all()
    assert ((np.abs(whole - images).max((1, 2, 3)) < 1e-6)[chains > 0] == (chains[chains > 0] == 1)).all()
    second_half = run(mix, jax.tree.map(lambda leaf: leaf[2:], draws), *[images[4:]] * 3, 2)[0]
    np.testing.assert_array_equal(second_half, whole[4:])


@pytest.mark.parametrize("text", ["jpg", "jpeg:0", "jpeg:x", "jpeg:nan", "jpeg+", ""])
def test_a_bad_mix_is_refused(text):
    with pytest.raises(ValueError, match=r"Unknown distortion|positive number"):
        parse_mix(text)
