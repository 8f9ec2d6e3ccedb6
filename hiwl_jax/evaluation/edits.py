"""Table 1's edits at test strength, by Pillow and OpenCV, so that no model is scored by its own noise layer."""

import dataclasses
import io
from collections.abc import Callable

import cv2
import numpy as np
from PIL import Image, ImageEnhance, ImageOps

NEAREST = Image.Resampling.NEAREST
_MID_GREY = 128


@dataclasses.dataclass(frozen=True)
class Trial:
    """One marked image, and the edits that can befall it. Each returns a new uint8 image of the same size."""

    marked: np.ndarray
    cover: np.ndarray
    other: np.ndarray  # An unrelated picture.
    rng: np.random.Generator

    @property
    def _picture(self) -> Image.Image:
        return Image.fromarray(self.marked)

    def _restored(self, picture: Image.Image) -> np.ndarray:
        return np.asarray(picture.resize(self._picture.size, NEAREST))

    def _pasted(self, inset: Image.Image, canvas: Image.Image) -> np.ndarray:
        canvas.paste(inset, tuple(self.rng.integers(np.subtract(canvas.size, inset.size) + 1).tolist()))
        return self._restored(canvas)

    def either_way(self, amount: float) -> float:
        return amount if self.rng.random() < 0.5 else -amount

    def jpeg(self, quality: int, shifted: bool = False) -> np.ndarray:
        top, left = self.rng.integers(8, size=2).tolist() if shifted else (0, 0)
        file = io.BytesIO()
        padded = cv2.copyMakeBorder(self.marked, top, 0, left, 0, cv2.BORDER_REPLICATE)
        Image.fromarray(padded).save(file, "JPEG", quality=quality, subsampling="4:2:0")
        return np.asarray(Image.open(file))[top:, left:]

    def noise(self, sigma: float) -> np.ndarray:
        return _bytes(self.rng.normal(self.marked, sigma))

    def dropout(self, kept: float) -> np.ndarray:
        return np.where(self.rng.random(self.marked.shape) < kept, self.marked, self.cover)

    def colour(self, factor: float) -> np.ndarray:
        enhancer = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)[self.rng.integers(3)]
        return np.asarray(enhancer(self._picture).enhance(factor))

    def levels(self, factor: float = 1, shift: float = 0, floor: int = 0) -> np.ndarray:
        return _bytes(np.maximum(127.5 + factor * (self.marked - 127.5) + 255 * shift, floor))

    def hsv(self, radians: float = 0, saturation: float = 1) -> np.ndarray:
        planes = cv2.cvtColor(self.marked.astype(np.float32) / 255, cv2.COLOR_RGB2HSV)
        planes[..., 0] = (planes[..., 0] + np.degrees(radians)) % 360
        planes[..., 1] = np.minimum(planes[..., 1] * saturation, 1)
        return _bytes(255 * cv2.cvtColor(planes, cv2.COLOR_HSV2RGB))

    def resize(self, across: float, down: float) -> np.ndarray:
        return self._restored(Image.fromarray(cv2.resize(self.marked, None, fx=across, fy=down)))

    def crop(self, side: float) -> np.ndarray:
        size = (np.array(self._picture.size) * side).astype(int)
        corner = self.rng.integers(self._picture.size - size + 1)
        return self._restored(self._picture.crop(tuple(np.r_[corner, corner + size].tolist())))

    def inset(self, area: float) -> np.ndarray:
        return self._pasted(self._picture, ImageOps.scale(Image.fromarray(self.other), area**-0.5, NEAREST))

    def pad(self, pixels: int) -> np.ndarray:
        return self._restored(ImageOps.expand(self._picture, pixels, "white"))

    def occlude(self, area: float) -> np.ndarray:
        return self._pasted(ImageOps.scale(Image.fromarray(self.other), area**0.5, NEAREST), self._picture)

    def affine(self, degrees: float = 0, shear_degrees: float = 0) -> np.ndarray:
        width, height = self._picture.size
        centre, slope = ((width - 1) / 2, (height - 1) / 2), np.tan(np.radians(shear_degrees))
        matrix = cv2.getRotationMatrix2D(centre, -degrees, 1) @ [[1, -slope, slope * centre[1]], [0, 1, 0], [0, 0, 1]]
        return cv2.warpAffine(
            self.marked, matrix, (width, height), flags=cv2.INTER_NEAREST, borderValue=[_MID_GREY] * 3
        )


def _bytes(levels: np.ndarray) -> np.ndarray:
    return np.rint(levels).clip(0, 255).astype(np.uint8)


Edit = Callable[[Trial], np.ndarray]


def scaled_suite(level: float) -> dict[str, Edit]:
    """Table 1's 18 edits, from hardly any change at `level` 0.

    At level 1 they have the strengths of the authors' released code, which their Table 3 reports.
    """
    kernel, floor = 2 * round(3 * level) + 1, round(_MID_GREY * min(level, 1))
    return {
        "jpeg": lambda t: t.jpeg(round(100 - 60 * level), shifted=True),
        "gaussian_noise": lambda t: t.noise(np.sqrt(10) * level),
        "gaussian_filter": lambda t: cv2.GaussianBlur(t.marked, (kernel, kernel), 3 * level),
        "dropout": lambda t: t.dropout(1 - 0.3 * level),
        "median_filter": lambda t: cv2.medianBlur(t.marked, kernel),
        "color": lambda t: t.colour(1 + 0.5 * level),
        "brightness": lambda t: t.levels(shift=0.25 * level, floor=floor),
        "contrast": lambda t: t.levels(factor=0.2**level, floor=floor),
        "hue": lambda t: t.hsv(radians=0.3 * level),
        "saturation": lambda t: t.hsv(saturation=0.2**level),
        "resize": lambda t: t.resize(*(t.rng.uniform(0.5, 1, 2) * t.rng.integers(1, 3, 2)) ** level),
        "crop": lambda t: t.crop(0.7**level),
        "pip": lambda t: t.inset(0.25**level),
        "padding": lambda t: t.pad(round(49 * level)),
        "occlusion": lambda t: t.occlude(0.25 * level),
        "rotate": lambda t: t.affine(t.rng.uniform(0, 360 * min(level, 1))),
        "shear": lambda t: t.affine(shear_degrees=30 * level),
        "affine": lambda t: t.affine(180 * level, 30 * level),
    }


_RELEASED = scaled_suite(1)

# Table 1's test column, where it says otherwise.
_PRINTED: dict[str, Edit] = _RELEASED | {
    "jpeg": lambda t: t.jpeg(50),
    "gaussian_noise": lambda t: t.noise(10),
    "median_filter": lambda t: cv2.medianBlur(t.marked, 11),
    "color": lambda t: t.colour(1 + t.either_way(0.9)),
    "brightness": lambda t: t.levels(shift=0.5),
    "contrast": lambda t: t.levels(factor=1 + t.either_way(0.8)),
    "hue": lambda t: t.hsv(radians=t.either_way(0.6)),
    "saturation": lambda t: t.hsv(saturation=1 + t.either_way(0.9)),
    "resize": lambda t: t.resize(*[1 + t.either_way(0.5)] * 2),
    "rotate": lambda t: t.affine(180),
}

_MILD: dict[str, Edit] = {
    "none": lambda t: t.marked,
    "gaussian_noise": lambda t: t.noise(5),
    "dropout": lambda t: t.dropout(0.7),
    "color": lambda t: t.colour(1 + t.either_way(0.3)),
    "brightness": lambda t: t.levels(shift=0.15),
}

SUITES = {"released": _RELEASED, "printed": _PRINTED, "mild": _MILD}
