"""All that is random or scheduled in one step of training. It depends on the seed and the step's number alone."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from hiwl_jax.distortions import Draws, draw, parse_mix
from hiwl_jax.networks import Network
from hiwl_jax.training.config import TrainingConfig
from hiwl_jax.training.resident import Windows

_JITTER_PIXELS = 0.25
# A faint mark gives an untrained decoder nothing to learn from, so a run with a `target_psnr` starts loud.
_LOUD_PSNR = 27.0
_QUIETENING = 0.1, 0.55  # The shares of the run between which the target rises.
_FADE_FROM_PSNR = 30.0


class Batch(NamedTuple):
    """One step's inputs. Every leaf splits along its first axis among devices."""

    covers: jax.Array | Windows  # uint8 crops, or where to cut them from the pictures on the device
    others: jax.Array | Windows  # Backgrounds, occluders, and stage 2's references.
    masks: jax.Array  # (N, H, W, 1): a gain for the residual on each cover
    sees_cover: jax.Array  # (N,): whether the encoder's reference is the cover, as in stage 1
    sees_grey: jax.Array  # (N,): whether it is otherwise plain grey, and not the other image
    signs: jax.Array  # (N / views, bits)
    draws: Draws
    jitter: jax.Array  # (N, 2): the error, in pixels, that a real search leaves
    patch_corners: jax.Array  # (N, 2)
    target_psnr: jax.Array  # (N,)
    fade: jax.Array  # (N,): from 0 to 1, how much the losses on the mark's looks count yet


@functools.partial(jax.jit, static_argnums=(0, 1))
def make_batch(
    network: Network, config: TrainingConfig, step: int, covers: jax.Array | Windows, masks: jax.Array
) -> Batch:
    """Draws from the step's number alone, so that a resumed run repeats an unbroken one."""
    keys = jax.random.split(jax.random.fold_in(jax.random.key(config.seed + 1), step), 5)
    count, progress = len(masks), step / config.steps
    reach = jnp.minimum(progress / config.geometry_ramp, 1) if config.geometry_ramp else 1.0
    target = jnp.interp(progress, jnp.array(_QUIETENING), jnp.array([_LOUD_PSNR, config.target_psnr]))
    fades = config.target_psnr > _FADE_FROM_PSNR
    fade = jax.nn.relu(target - _FADE_FROM_PSNR) / (config.target_psnr - _FADE_FROM_PSNR) if fades else 1.0
    return Batch(
        covers=covers,
        others=jax.tree.map(lambda rows: jnp.roll(rows, 1, 0), covers),
        masks=masks,
        sees_cover=jnp.full(count, step < config.stage1_steps),
        sees_grey=jax.random.bernoulli(keys[4], config.grey_share, (count,)),
        signs=jax.random.rademacher(keys[0], (count // network.config.views, network.config.bits), jnp.float32),
        draws=draw(keys[1], parse_mix(config.distortions), count // config.group_size, config.group_size, reach),
        jitter=_JITTER_PIXELS * jax.random.normal(keys[2], (count, 2)),
        patch_corners=jax.random.randint(keys[3], (count, 2), 0, network.config.image_size),
        target_psnr=jnp.full(count, target),
        fade=jnp.full(count, fade),
    )


def references(batch: Batch, covers: jax.Array, others: jax.Array) -> jax.Array:
    """I_ref of Eq. 7, which the encoder sees: the covers in stage 1, and other images or grey in stage 2."""
    unrelated = jnp.where(batch.sees_grey[:, None, None, None], 128 / 255, others)
    return jnp.where(batch.sees_cover[:, None, None, None], covers, unrelated)
