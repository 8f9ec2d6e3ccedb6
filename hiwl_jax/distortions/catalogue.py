"""Each distortion by name, with its strength drawn from the training range."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hiwl_jax.distortions import filters, spatial, tone
from hiwl_jax.distortions.jpeg import jpeg
from hiwl_jax.straight_through import quantise


class Scene(NamedTuple):
    """An image on its way through distortions, with what they need and the geometry that they have applied."""

    image: jax.Array
    cover: jax.Array
    other: jax.Array  # An unrelated picture.
    transform: jax.Array
    reach: ArrayLike = 1.0  # The share of their ranges that Table 1's six geometric distortions use.


Distortion = Callable[[jax.Array, Scene], Scene]


def _uniform(key: jax.Array, low: float, high: float, shape: tuple[int, ...] = ()) -> jax.Array:
    return jax.random.uniform(key, shape, minval=low, maxval=high)


def _second(key: jax.Array) -> jax.Array:
    return jax.random.fold_in(key, 1)


def _position(key: jax.Array) -> jax.Array:
    return _uniform(_second(key), 0, 1, (2,))


def _in_place(change: Callable[[jax.Array, Scene], jax.Array]) -> Distortion:
    return lambda key, scene: scene._replace(image=change(key, scene))


def _ranged(change: Callable[[jax.Array, jax.Array], jax.Array], low: float, high: float) -> Distortion:
    return _in_place(lambda key, scene: change(scene.image, _uniform(key, low, high)))


def _jpeg(lowest: int, highest: int) -> Distortion:
    def compress(key: jax.Array, scene: Scene) -> jax.Array:
        quality = jax.random.randint(key, (), lowest, highest + 1)
        return jpeg(scene.image, quality, jax.random.randint(_second(key), (2,), 0, 16))

    return _in_place(compress)


def _at_scale(factor: float, distortion: Distortion) -> Distortion:
    """A distortion of a picture that is `factor` times as large as the decoder sees it."""

    def apply(key: jax.Array, scene: Scene) -> jax.Array:
        height, width, channels = scene.image.shape
        scaled = jax.image.resize(scene.image, (round(factor * height), round(factor * width), channels), "cubic")
        distorted = distortion(key, scene._replace(image=quantise(scaled))).image
        return jax.image.resize(distorted, scene.image.shape, "cubic")

    return _in_place(apply)


def _median(*sizes: int) -> Distortion:
    return _in_place(lambda key, scene: filters.median_filter(scene.image, jax.random.choice(key, jnp.array(sizes))))


def _warp(
    transform: Callable[[jax.Array, spatial.Shape, ArrayLike], jax.Array],
    background: Callable[[Scene], ArrayLike] = lambda _: 0.5,
    nearest_share: float = 0.7,
) -> Distortion:
    def apply(key: jax.Array, scene: Scene) -> Scene:
        transform_key, sampling_key = jax.random.split(key)
        matrix = transform(transform_key, scene.image.shape, scene.reach)
        image, _ = spatial.warp(
            scene.image, matrix, background(scene), nearest=jax.random.bernoulli(sampling_key, nearest_share)
        )
        return scene._replace(image=image, transform=matrix @ scene.transform)

    return apply


def _turn(low: float, high: float) -> Distortion:
    """The angle and scale at which a full-size picture's pattern meets the pixel grid."""

    def transform(key: jax.Array, shape: spatial.Shape, _: ArrayLike) -> jax.Array:
        return spatial.affine(shape, _uniform(key, 0, 360)) @ spatial.zoom(shape, _uniform(_second(key), low, high))

    return _warp(transform, nearest_share=0.0)


def _crop(key: jax.Array, shape: spatial.Shape, reach: ArrayLike) -> jax.Array:
    return spatial.zoom(shape, 1 / (1 - reach * _uniform(key, 0, 0.3)), _position(key))


def _inset(key: jax.Array, shape: spatial.Shape, reach: ArrayLike) -> jax.Array:
    return spatial.zoom(shape, 1 - reach * _uniform(key, 0, 0.5), _position(key))


def _pad(key: jax.Array, shape: spatial.Shape, reach: ArrayLike) -> jax.Array:
    return spatial.zoom(shape, 128 / (128 + 2 * reach * _uniform(key, 0, 50)))


def _affine(degrees: float, shear_degrees: float) -> Distortion:
    def transform(key: jax.Array, shape: spatial.Shape, reach: ArrayLike) -> jax.Array:
        turn, shear = reach * _uniform(key, -1, 1, (2,))
        return spatial.affine(shape, turn * degrees, shear * shear_degrees)

    return _warp(transform)


TABLE_1: dict[str, Distortion] = {
    "jpeg": _jpeg(40, 100),
    "gaussian_noise": _in_place(lambda key, s: filters.gaussian_noise(_second(key), s.image, _uniform(key, 3, 10))),
    "gaussian_filter": _ranged(filters.gaussian_filter, 1, 4),
    "dropout": _in_place(lambda key, s: filters.dropout(_second(key), s.image, s.cover, _uniform(key, 0.7, 1))),
    "median_filter": _median(3, 5, 7),
    "color": _in_place(
        lambda key, s: tone.colour(s.image, _uniform(key, 0.5, 1.5), jax.random.randint(_second(key), (), 0, 3))
    ),
    "brightness": _ranged(tone.brightness, 0, 0.5),
    "contrast": _ranged(tone.contrast, 0.2, 1.8),
    "hue": _ranged(tone.hue, -0.7, 0.7),
    "saturation": _ranged(tone.saturation, 0.2, 1.8),
    "resize": _in_place(lambda key, s: spatial.resize(s.image, _uniform(key, 0.5, 1.5, (2,)))),
    "crop": _warp(_crop),
    "pip": _warp(_inset, lambda s: s.other),
    "padding": _warp(_pad, lambda _: 1.0),
    "occlusion": _in_place(
        lambda key, s: spatial.occlude(s.image, s.other, _uniform(key, 0.0625, 0.25), _position(key))
    ),
    "rotate": _affine(180, 0),
    "shear": _affine(0, 30),
    "affine": _affine(180, 30),
}

# Most errors come from the hard end of a few ranges, so a short run spends its steps there.
CATALOGUE: dict[str, Distortion] = TABLE_1 | {
    "none": lambda key, scene: scene,
    "light_jpeg": _jpeg(70, 90),
    "turn": _turn(0.95, 1.3),
    "turn_and_shrink": _turn(0.6, 0.9),
    "hard_jpeg": _jpeg(35, 55),
    "hard_median": _median(7, 7, 7, 9, 11),
    "low_contrast": _ranged(tone.contrast, 0.15, 0.4),
    "low_saturation": _ranged(tone.saturation, 0.1, 0.3),
    "crush_shadows": _in_place(lambda key, s: tone.crush_shadows(s.image)),
    "thumbnail": _at_scale(0.66, _jpeg(80, 90)),
    "small_copy": _at_scale(0.44, lambda key, scene: scene),
    "fine_jpeg": _at_scale(1.5, _jpeg(30, 70)),
    "webp": _ranged(filters.webp, 55, 80),
    "fine_webp": _at_scale(1.75, _ranged(filters.webp, 50, 75)),
    "soft_focus": _ranged(filters.gaussian_filter, 0.7, 2.0),
    "faint_noise": _in_place(lambda key, s: filters.gaussian_noise(_second(key), s.image, _uniform(key, 1, 7))),
    "greyscale": _in_place(lambda key, s: tone.greyscale(s.image)),
}
