"""HiWL's two stages of training (Eq. 6 to 9), as one pure step for every architecture.

In stage 1 the encoder sees the cover that it marks. In stage 2 it sees another image, so it learns a residual that fits
any cover. Only the batch tells the two apart.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import DTypeLike

from hiwl_jax.distortions import distort, parse_mix
from hiwl_jax.distortions.spatial import warp
from hiwl_jax.metrics.lpips import Lpips
from hiwl_jax.networks import Discriminator, Network
from hiwl_jax.networks.base import Params
from hiwl_jax.straight_through import quantise
from hiwl_jax.training import losses
from hiwl_jax.training.batches import Batch, references
from hiwl_jax.training.config import TrainingConfig
from hiwl_jax.training.resident import Windows, cut_windows
from watermark_common.training.cluster import Replicas, averaged
from watermark_common.training.compiling import jit_for_one_run

Metrics = dict[str, jax.Array]
_IMAGES_PER_LPIPS_PATCH = 8
_FILTER_RATE = 0.2
_DECODER_PARTS = "decoder", "front", "wide_front", "head"
_NEVER_FADED = "message", "hinge"


class State(NamedTuple):
    params: Params
    discriminator_params: Params
    optimiser: optax.OptState
    discriminator_optimiser: optax.OptState


class Constants(NamedTuple):
    """What stays on each device, unchanged, for the whole run."""

    lpips_params: Params = None
    pixels: Any = None  # Of a `Resident` data set.


def _optimiser(config: TrainingConfig) -> optax.GradientTransformation:
    rate: optax.ScalarOrSchedule = config.learning_rate
    if config.schedule == "cosine":
        rate = optax.warmup_cosine_decay_schedule(0.0, config.learning_rate, config.steps // 50, config.steps)
    elif config.schedule == "trapezoid":
        corners, heights = config.steps * jnp.array([0, 0.02, 0.65, 1]), config.learning_rate * jnp.array([0, 1, 1, 0])
        rate = functools.partial(jnp.interp, xp=corners, fp=heights)

    # The tiled decoder's linear filters have small taps, which a full step would swamp.
    def is_filter(params: Params) -> Params:
        return jax.tree.map_with_path(lambda path, _: path[-1].key in ("filters", "gathering", "predicting"), params)

    return optax.chain(
        optax.clip_by_global_norm(1.0),
        optax.adamw(rate, b2=0.99, weight_decay=config.weight_decay),
        optax.masked(optax.scale(_FILTER_RATE), is_filter),
    )


def _dtype(config: TrainingConfig) -> DTypeLike:
    return jnp.bfloat16 if config.bfloat16 else jnp.float32


def _discriminator(config: TrainingConfig) -> Discriminator:
    return Discriminator(config.discriminator_width, config.discriminator_depth, _dtype(config))


@functools.partial(jit_for_one_run, static_argnums=(0, 1))
def initial_state(network: Network, config: TrainingConfig) -> State:
    network_key, discriminator_key = jax.random.split(jax.random.key(config.seed))
    params = network.initial_params(network_key)
    discriminator_params = _discriminator(config).init(discriminator_key, jnp.zeros((1, 8, 8, 3)))
    return State(params, discriminator_params, *map(_optimiser(config).init, (params, discriminator_params)))


def _rectify(image: jax.Array, transform: jax.Array, jitter: jax.Array) -> tuple[jax.Array, jax.Array]:
    moved = (transform != jnp.eye(3)).any()
    rectified, visible = warp(image, jnp.linalg.inv(transform).at[:2, 2].add(moved * jitter), 0.5)
    return rectified, visible.astype(image.dtype)


def _patch(image: jax.Array, corner: jax.Array, size: int) -> jax.Array:
    """Wraps around the border. If every pixel were not equally likely, the encoder would hide its mark at the rim."""
    if size == len(image):
        return image
    rows, columns = (jax.nn.one_hot((start + jnp.arange(size)) % len(image), len(image)) for start in corner)
    return jnp.einsum("ah,hwc,bw->abc", rows, image, columns, precision="highest")


def _with_frozen_encoder(params: Params) -> Params:
    parts = params["params"].items()
    return {"params": {name: part if name in _DECODER_PARTS else jax.lax.stop_gradient(part) for name, part in parts}}


def _network_loss(
    params: Params, network: Network, config: TrainingConfig, state: State, batch: Batch, constants: Constants
) -> tuple[jax.Array, tuple[Metrics, jax.Array, jax.Array]]:
    bound: Any = network.bind(_with_frozen_encoder(params) if config.decoder_only else params)
    covers, others = (
        (cut_windows(constants.pixels, crops, network.config.image_size) if isinstance(crops, Windows) else crops) / 255
        for crops in (batch.covers, batch.others)
    )
    signs = jnp.repeat(batch.signs, network.config.views, 0)
    residuals = bound.residual(references(batch, covers, others), signs)  # Eq. 7
    fitted = bound.masked(residuals, batch.masks)
    marked = quantise(covers + fitted)  # Eq. 8

    def read(marked: jax.Array) -> jax.Array:
        devices = config.batch_size // len(covers)
        images, transforms = distort(parse_mix(config.distortions), batch.draws, marked, covers, others, devices)
        visible = jnp.ones_like(images[..., :1])
        if network.reads_rectified:
            images, visible = jax.vmap(_rectify)(images, transforms, batch.jitter)
        estimates = bound.decode(images, visible)
        return estimates[-1:] if config.decoder_only and network.config.wide_width else estimates

    if config.message_loss == "snr":
        estimates, opposite = jax.vmap(read)(jnp.stack([marked, quantise(covers - fitted)]))
        message_loss = losses.snr_loss(estimates, opposite, batch.signs)
    else:
        estimates = read(marked)
        message_loss = losses.message_loss(config.message_loss, estimates, batch.signs)

    cut = jax.vmap(functools.partial(_patch, size=config.patch_size))
    cover_patches, marked_patches = cut(covers, batch.patch_corners), cut(marked, batch.patch_corners)
    terms = {
        "message": message_loss,
        "mse": jnp.mean((marked - covers) ** 2),
        "ssim": losses.ssim_loss(cover_patches, marked_patches),
        "chroma": losses.chroma_loss(residuals),
        "adversarial": losses.adversarial_loss(
            jnp.asarray(_discriminator(config).apply(state.discriminator_params, marked_patches))
        ),
    }
    if config.target_psnr:
        terms["hinge"] = losses.hinge_loss(fitted, batch.target_psnr)
    if config.visibility_weight:
        # Rounding is left out: on a large picture it is finer than the eye can see.
        unrounded = cut(jnp.clip(covers + fitted, 0, 1), batch.patch_corners)
        terms["visibility"] = losses.visibility_loss(cover_patches, unrounded, network.config.views)
    if config.lpips_weight:
        sample = slice(None, None, _IMAGES_PER_LPIPS_PATCH)  # VGG costs more than all the rest together.
        lpips = Lpips(_dtype(config)).bind(constants.lpips_params)
        terms["lpips"] = jnp.mean(lpips(cover_patches[sample], marked_patches[sample]))
    weighted = {name: getattr(config, f"{name}_weight") * term for name, term in terms.items()}
    loss = jnp.sum(
        jnp.array([term if name in _NEVER_FADED else batch.fade[0] * term for name, term in weighted.items()])
    )
    metrics = {f"{name}_loss": term for name, term in terms.items()}
    metrics |= {"loss": loss, "accuracy": jnp.mean(estimates[-1] * batch.signs > 0)}
    return loss, (metrics, cover_patches, marked_patches)


def train_step(
    network: Network, config: TrainingConfig, state: State, batch: Batch, constants: Constants, axis: str | None = None
) -> tuple[State, Metrics]:
    """Updates the encoder and decoder against the discriminator, then the discriminator on the images they marked."""

    def update(params: Params, gradients: Params, optimiser: optax.OptState) -> tuple[Params, optax.OptState]:
        updates, optimiser = _optimiser(config).update(averaged(gradients, axis), optimiser, params)
        return optax.apply_updates(params, updates), optimiser

    gradients, (metrics, covers, marked) = jax.grad(_network_loss, has_aux=True)(
        state.params, network.clone(dtype=_dtype(config)), config, state, batch, constants
    )
    params, optimiser = update(state.params, gradients, state.optimiser)

    def discriminator_loss(discriminator_params: Params) -> jax.Array:
        bound = _discriminator(config).bind(discriminator_params)
        return losses.discriminator_loss(bound(covers), bound(marked))

    metrics["discriminator_loss"], gradients = jax.value_and_grad(discriminator_loss)(state.discriminator_params)
    discriminator_params, discriminator_optimiser = update(
        state.discriminator_params, gradients, state.discriminator_optimiser
    )
    return State(params, discriminator_params, optimiser, discriminator_optimiser), averaged(metrics, axis)


@functools.cache
def compile_step(network: Network, config: TrainingConfig, devices: Sequence[Any]) -> Replicas:
    """`train_step` under `jit` for one device, or under `pmap` for a tuple of several."""
    count = len(devices)
    if config.batch_size % (count * config.group_size):
        raise ValueError(
            f"batch_size is {config.batch_size}; expected a multiple of {count * config.group_size} "
            f"({count} devices times a group_size of {config.group_size})."
        )
    return Replicas(functools.partial(train_step, network, config), devices)
