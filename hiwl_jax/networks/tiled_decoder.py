"""The tiled decoder: filter, weigh by trust, fold onto one tile, and correlate with the carriers."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from hiwl_jax.colour import RGB_TO_OPPONENT
from hiwl_jax.networks.base import NetworkConfig
from hiwl_jax.networks.filtering import ENERGY_FLOOR, FILTER_SIZE, colour_responses, colour_slopes, pad, respond
from hiwl_jax.networks.layers import enlarge, layers_in, shrink

_REGRESSION_FILTERS = 8


class Evidence(NamedTuple):
    """For each cell and filter: the response times the trust in it, and that trust. Sums of evidence are evidence."""

    weighted: jax.Array
    trust: jax.Array


def _convolve(features: jax.Array, kernel: jax.Array) -> jax.Array:
    return jax.lax.conv_general_dilated(features, kernel, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC"))


def _local_mean(features: jax.Array) -> jax.Array:
    def band(size: int) -> np.ndarray:
        near = np.abs(np.arange(size)[:, None] - np.arange(size)) <= 1
        return (near / near.sum(1, keepdims=True)).astype(np.float32)

    count, height, width, channels = features.shape
    rows = band(height) @ features.reshape(count, height, -1)
    return band(width) @ rows.reshape(count, height, width, channels)


def _starting_filters(size: int, spacing: float, count: int) -> jax.Array:
    """(size, size, 3, count): for each colour in turn, centre-surround and then oriented second derivatives."""
    y, x = (np.mgrid[:size, :size] - (size - 1) / 2) * spacing
    kernels = np.zeros((size, size, 3, count), np.float32)
    for index in range(count):
        shape, colour = divmod(index, 3)
        sigma = 1.3 + 0.4 * (shape // 5)
        angle = np.pi * shape / 4
        distance = (x**2 + y**2) / 2 if shape % 5 == 0 else (x * np.cos(angle) + y * np.sin(angle)) ** 2
        kernel = (1 - distance / sigma**2) * np.exp(-(x**2 + y**2) / (2 * sigma**2))
        kernel -= kernel.mean()
        kernels[..., colour, index] = 2 * kernel / np.abs(kernel).sum()
    return jnp.asarray(kernels)


class ColourRegression(nn.Module):
    """The part of each of a front's responses that the cover's other colours predict."""

    @nn.compact
    def __call__(self, images: jax.Array, kernel: jax.Array) -> tuple[jax.Array, jax.Array]:
        """That part (N, H / 2, W / 2, filters), and the slopes behind it. `kernel` is in opponent colours."""
        slopes = colour_slopes(self, colour_responses(self, images, RGB_TO_OPPONENT, _REGRESSION_FILTERS))
        blue_on_grey, red_on_grey, red_on_blue = slopes
        grey, blue, _ = jnp.split(images @ RGB_TO_OPPONENT, 3, -1)
        _, blue_taps, red_taps = jnp.split(kernel, 3, 2)
        grey_as_blue, grey_as_red = jnp.split(respond(grey, jnp.concatenate([blue_taps, red_taps], -1)), 2, -1)
        rest_of_blue = respond(blue, red_taps) - blue_on_grey * grey_as_red
        predicted = blue_on_grey * grey_as_blue + red_on_grey * grey_as_red + red_on_blue * rest_of_blue
        return predicted, jnp.tanh(jnp.concatenate(slopes, -1))


class Front(nn.Module):
    """Turns an image into evidence for each cell. It learns where the cover is quiet enough to trust."""

    config: NetworkConfig
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, images: jax.Array, visible: jax.Array) -> Evidence:
        filters, width = self.config.filters, self.config.width
        kernel = self.param("filters", lambda _: _starting_filters(FILTER_SIZE, 1, filters))
        responses = respond(images, RGB_TO_OPPONENT @ kernel)
        if self.config.colour_regression:
            predicted, slopes = ColourRegression()(images, kernel)
            responses -= self.param("regression_share", nn.initializers.constant(0.3), (filters,)) * predicted
        energy = _local_mean(responses**2) + ENERGY_FLOOR
        log_energy, spread = jnp.log(energy), jnp.sqrt(energy)
        visible = shrink(visible)

        inputs = [log_energy / 3, responses / spread, 4 * shrink(images) - 2]
        dense, convolution = layers_in(self.dtype)
        fine = dense(width)(jnp.concatenate(inputs, -1))
        if self.config.colour_regression:  # Its layers start at zero, so that a trained front can gain them.
            clues = jnp.concatenate([jnp.tanh(predicted / spread), slopes], -1)
            fine += dense(width, kernel_init=nn.initializers.zeros, name="regression_input")(clues)
        fine = nn.relu(fine)
        coarse, seen = shrink(fine), shrink(visible)
        for _ in range(self.config.depth):
            overall = (coarse * seen).sum((1, 2), keepdims=True) / (seen.sum((1, 2), keepdims=True) + 1)
            hidden = nn.relu(convolution(width)(coarse) + dense(width)(overall))
            coarse += convolution(width, kernel_init=nn.initializers.zeros)(hidden)
        fine = nn.relu(convolution(width)(fine) + enlarge(coarse))

        log_trust = dense(filters, kernel_init=nn.initializers.zeros)(fine)
        cover_response = dense(filters, kernel_init=nn.initializers.zeros)(fine) * spread
        if self.config.colour_regression:
            cover_response += (
                dense(filters, kernel_init=nn.initializers.zeros, name="regression_gate")(fine) * predicted
            )
        trust = jnp.exp(8 * jnp.tanh(log_trust / 8) - 0.8 * log_energy) * visible
        return Evidence(trust * (responses - cover_response), trust)


def fold(features: jax.Array, cells: int) -> jax.Array:
    """Adds up all the repeats of a tile: (N, H, W, C) to (N, cells, cells, C)."""
    count, height, width, channels = features.shape
    down, across = (
        (np.arange(size) % cells == np.arange(cells)[:, None]).astype(np.float32) for size in (height, width)
    )
    return across @ (down @ features.reshape(count, height, -1)).reshape(count, cells, width, channels)


class Head(nn.Module):
    """Turns folded evidence into logits."""

    config: NetworkConfig

    def setup(self) -> None:
        bank = _starting_filters(5, 2, self.config.filters)
        self.gathering = self.param("gathering", lambda _: bank.swapaxes(2, 3))
        self.predicting = self.param("predicting", lambda _: bank)
        self.log_scale = self.param("log_scale", nn.initializers.zeros, ())
        outputs = self.config.filters + 2
        self.controllers = [
            nn.Sequential([nn.Dense(32), nn.relu, nn.Dense(outputs, kernel_init=nn.initializers.zeros)])
            for _ in range(self.config.rounds)
        ]

    def gather(self, weighted: jax.Array) -> jax.Array:
        """Merges the filters' evidence into three colours, whose dot product with a carrier is that bit's logit."""
        scale = jnp.exp(4 * self.log_scale) * 20 / self.config.image_size**2
        return _convolve(pad(weighted, 2, "wrap"), self.gathering * scale)

    def __call__(self, folded: Evidence, carriers: jax.Array, pilots: jax.Array) -> jax.Array:
        """Logits (rounds + 1, N, bits).

        Uneven trust and blur leave the carriers no longer orthogonal, so bits leak into one another. Each round draws
        the pattern that the last one believed, fits its gain in each filter, and reads what that leaves unexplained.
        """
        bits = len(carriers) - len(pilots)

        def correlate(weighted: jax.Array) -> jax.Array:
            return jnp.einsum("nhwc,bhwc->nb", self.gather(weighted), carriers)

        def total(features: jax.Array) -> jax.Array:
            return features.sum((1, 2), keepdims=True)

        estimates = [correlate(folded.weighted)[:, :bits]]
        for controller in self.controllers:
            beliefs = jnp.concatenate([jnp.tanh(estimates[-1] / 2), jnp.tile(pilots, (len(folded.trust), 1))], 1)
            predicted = _convolve(pad(jnp.tensordot(beliefs, carriers, 1), 2, "wrap"), self.predicting)
            agreement, expected = total(folded.weighted * predicted), total(folded.trust * predicted**2) + 1e-3
            gains = agreement / expected
            misfit = total((folded.weighted - gains * folded.trust * predicted) ** 2) / (total(folded.trust) + 1e-3)
            certainty = jnp.mean(beliefs**2, 1)
            summary = [jnp.arcsinh(2 * gains), jnp.log(expected) / 4 - 2, jnp.log(misfit + 1e-3) / 2]
            control = controller(jnp.concatenate([*summary, 4 * certainty[:, None, None, None] - 3], -1))
            emphasis, cancelled, renewed = control[..., :-2], control[..., -2:-1], control[:, 0, 0, -1:]
            explained = correlate((1 + emphasis) * 2 * nn.sigmoid(cancelled) * gains * folded.trust * predicted)
            own_share = jnp.mean(explained * beliefs, 1) / certainty
            logits = correlate((1 + emphasis) * folded.weighted) - explained + own_share[:, None] * beliefs
            estimates.append(estimates[-1] + nn.sigmoid(renewed) * (logits[:, :bits] - estimates[-1]))
        return jnp.stack(estimates)
