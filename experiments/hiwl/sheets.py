"""Figures 4, 6, 7, 8, 10 and 11: pictures to look at, each with a measurement on the real covers."""

import functools
from typing import Any

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageOps

from experiments.hiwl.peers import Peer
from experiments.hiwl.stages import likeness
from experiments.hiwl.study import OURS, Case, Sample, Study, enlarged_for_peers
from hiwl_jax.contact_sheet import contact_sheet
from hiwl_jax.distortions import TABLE_1, Scene
from hiwl_jax.evaluation.report import amplified_residual
from hiwl_jax.evaluation.scores import mark
from hiwl_jax.metrics.quality import pixel_quality
from hiwl_jax.networks import Network, build_network
from hiwl_jax.networks.base import Params
from watermark_common.io.images import to_rgb

# These stand in for each domain, because most data sets' pictures may not be published.
_FREE_PICTURES = {
    "coco": ("astronaut", "coffee", "chelsea", "rocket"),
    "imagenet": ("hubble_deep_field", "retina", "brick", "camera"),
    "sketch": ("horse", "text"),
    "cartoon": ("colorwheel",),
    "generated": ("shepp_logan_phantom", "checkerboard"),
}
_SHOWN = 4


def _shown(study: Study, domain: str = "coco") -> np.ndarray:
    if study.settings.show_data:
        return study.covers(domain, _SHOWN)
    from skimage import data, util  # The `demo` extra.

    size = (study.model().config.image_size,) * 2
    pictures = (Image.fromarray(util.img_as_ubyte(getattr(data, name)())) for name in _FREE_PICTURES[domain])
    return np.stack([to_rgb(ImageOps.fit(picture, size)) for picture in pictures])


def _marked(study: Study, covers: np.ndarray) -> np.ndarray:
    return mark(study.method(OURS), covers, study.messages(len(covers)), None)


@functools.partial(jax.jit, static_argnums=0)
def _gradient(network: Network, params: Params, image: jax.Array, bits: jax.Array) -> jax.Array:
    def agreement(pixels: jax.Array) -> jax.Array:
        logits = network.bind(params).decode(pixels[None], jnp.ones_like(pixels[None, ..., :1]))[-1]
        return jnp.sum(logits * (2.0 * bits - 1))

    return jnp.linalg.norm(jax.grad(agreement)(image / 255), axis=-1)


def _heatmaps(study: Study, marked: np.ndarray) -> list[np.ndarray]:
    """How much each pixel sways the decoder towards the message."""
    model, messages = study.model(), study.messages(len(marked))
    gradient = functools.partial(_gradient, build_network(model.config), model.params)
    return [cv2.GaussianBlur(np.asarray(gradient(*pair)), (0, 0), 1.5) for pair in zip(marked, messages, strict=True)]


def measure_heatmaps(study: Study) -> float:
    """Figure 4: the mean correlation between the decoder's gradient and the cover's fine detail."""

    def correlation(sample: Sample) -> float:
        greys = (cv2.cvtColor(cover, cv2.COLOR_RGB2GRAY) for cover in sample.covers)
        details = [cv2.GaussianBlur(np.abs(cv2.Laplacian(grey, cv2.CV_32F)), (0, 0), 1.5) for grey in greys]
        pairs = zip(details, _heatmaps(study, sample.marked), strict=True)
        return float(np.nanmean([np.corrcoef(detail.ravel(), heat.ravel())[0, 1] for detail, heat in pairs]))

    return study.keep(Case(study.settings.few_images), "heat", correlation)


def draw_heatmaps(study: Study) -> Image.Image:
    """Figure 4: marked pictures above the decoder's gradient on them."""
    marked = _marked(study, _shown(study))
    heats = (
        colormaps["inferno"](heat / np.percentile(heat, 99), bytes=True)[..., :3] for heat in _heatmaps(study, marked)
    )
    return contact_sheet([[("marked", image) for image in marked], [("gradient", heat) for heat in heats]])


@jax.jit
def _distort_each_way(keys: jax.Array, marked: jax.Array, covers: jax.Array) -> list[jax.Array]:
    untouched = jnp.broadcast_to(jnp.eye(3), (len(covers), 3, 3))
    scenes = Scene(marked, covers, jnp.roll(covers, -1, 0), untouched, jnp.ones(len(covers)))
    return [jax.vmap(distortion)(own, scenes).image for distortion, own in zip(TABLE_1.values(), keys, strict=True)]


def _distorted(study: Study, covers: np.ndarray) -> dict[str, np.ndarray]:
    marked = _marked(study, covers)
    keys = jax.random.split(jax.random.key(study.settings.seed), (len(TABLE_1), len(covers)))
    images = np.array(_distort_each_way(keys, marked / 255, covers / 255))
    return dict(zip(TABLE_1, np.rint(255 * images).clip(0, 255).astype(np.uint8), strict=True))


def measure_distortions(study: Study) -> dict[str, float]:
    """Figure 6: how far each training distortion changes a pixel on average, in levels."""

    def changes(sample: Sample) -> dict[str, float]:
        distorted = _distorted(study, sample.covers)
        return {name: float(np.abs(images.astype(int) - sample.marked).mean()) for name, images in distorted.items()}

    return study.keep(Case(_SHOWN), "distortions", changes)


def draw_distortions(study: Study) -> Image.Image:
    """Figure 6: one marked picture under each training distortion."""
    cells = [(name.replace("_", " "), images[0]) for name, images in _distorted(study, _shown(study)).items()]
    return contact_sheet([cells[start : start + 6] for start in range(0, len(cells), 6)])


def measure_methods(study: Study) -> dict[str, Any]:
    """Figure 7: each method's quality on the same covers."""
    cases = {OURS: Case(study.settings.peer_images)} | study.peer_cases("cover")
    return {name: study.quality(case) for name, case in cases.items()}


def draw_methods(study: Study) -> Image.Image:
    """Figure 7: each method's marked pictures beside their amplified marks."""
    shown, rows = _shown(study)[:2], []
    for name in (OURS, *study.settings.peer_names):
        is_peer = isinstance(method := study.method(name), Peer)
        covers = enlarged_for_peers(shown) if is_peer else shown
        marked, cells = mark(method, covers, study.messages(len(covers), name), covers if is_peer else None), []
        for cover, image in zip(covers, marked, strict=True):
            ssim = pixel_quality(cover[None], image[None])["ssim"]
            cells += [(name, image), (f"SSIM {ssim:.3f}", amplified_residual(cover, image))]
        rows.append(cells)
    return contact_sheet(rows)


def measure_residuals(study: Study) -> dict[str, float]:
    """Figure 8: how much a residual depends on the cover, and how much on the message."""
    count = study.settings.few_images
    covers, messages = study.covers("coco", count), study.messages(count)
    return {
        "one message, on different covers": likeness(study.model(), messages[:1], covers),
        "one cover, with different messages": likeness(study.model(), messages, covers[:1]),
    }


def draw_residuals(study: Study) -> Image.Image:
    """Figure 8: the residuals of three messages on two covers."""

    def stretched(bits: np.ndarray, cover: np.ndarray) -> np.ndarray:
        residual = study.model().residual(bits, cover)
        return (127.5 * (1 + residual / np.abs(residual).max())).astype(np.uint8)

    messages = study.messages(3)
    rows = [
        [("cover", cover)] + [(f"message {index}", stretched(bits, cover)) for index, bits in enumerate(messages, 1)]
        for cover in _shown(study)[:2]
    ]
    return contact_sheet(rows)


def draw_domains(domains: tuple[str, ...], study: Study) -> Image.Image:
    """Figures 10 and 11: covers of each domain, their marked copies, and the amplified marks."""
    covers = np.concatenate([_shown(study, domain) for domain in domains])
    marked = _marked(study, covers)
    rows = {"cover": covers, "marked": marked, "amplified mark": amplified_residual(covers, marked)}
    return contact_sheet([[(caption, image) for image in images] for caption, images in rows.items()])
