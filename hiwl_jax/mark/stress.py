"""Everyday edits, for seeing what a mark survives on one's own picture."""

import io
from collections.abc import Callable, Iterator

from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from hiwl_jax.mark.reading import Reading
from hiwl_jax.mark.watermarker import Watermarker

_BILINEAR = Image.Resampling.BILINEAR


def _recoded(image: Image.Image, format: str, quality: int) -> Image.Image:
    file = io.BytesIO()
    image.save(file, format, quality=quality)
    return Image.open(file).convert("RGB")


def _fitted(image: Image.Image, side: int) -> Image.Image:
    return ImageOps.contain(image, (side, side)) if max(image.size) > side else image


def cropped(image: Image.Image, share: float) -> Image.Image:
    left, top = (round(extent * (1 - share) * 0.4) for extent in image.size)
    return image.crop((left, top, left + round(image.width * share), top + round(image.height * share)))


def captioned(image: Image.Image) -> Image.Image:
    image = image.copy()
    pen = ImageDraw.Draw(image)
    pen.rectangle((0, 0.8 * image.height, *image.size), "black")
    pen.text((image.width / 2, 0.9 * image.height), "NOT MY PHOTO", "white", anchor="mm", font_size=min(image.size) / 9)
    return image


def _screenshot(image: Image.Image) -> Image.Image:
    page = Image.new("RGB", (1600, 1000), "whitesmoke")
    ImageDraw.Draw(page).text((30, 20), ("Today's most shared pictures. " * 6 + "\n") * 32, "dimgray", font_size=24)
    page.paste(ImageOps.contain(image, (720, 720)), (300, 160))
    return page


def _tilted(image: Image.Image) -> Image.Image:
    perspective = 1.08, 0.05, -0.04 * image.width, 0, 1.12, -0.03 * image.height, 0, 0.08 / image.height
    return image.transform(image.size, Image.Transform.PERSPECTIVE, perspective, _BILINEAR)


EVERYDAY_EDITS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "unedited": lambda image: image,
    "JPEG 75": lambda image: _recoded(image, "JPEG", 75),
    "JPEG 40": lambda image: _recoded(image, "JPEG", 40),
    "WebP 60": lambda image: _recoded(_fitted(image, 16383), "WEBP", 60),
    "shared at 1080": lambda image: _recoded(_fitted(image, 1080), "JPEG", 70),
    "thumbnail of 320": lambda image: _recoded(_fitted(image, 320), "JPEG", 85),
    "half the area": lambda image: cropped(image, 0.707),
    "a quarter of the area": lambda image: cropped(image, 0.5),
    "rotated": lambda image: image.rotate(-25, _BILINEAR),
    "mirrored": ImageOps.mirror,
    "stretched": lambda image: image.resize((round(1.3 * image.width), image.height)),
    "tilted": _tilted,
    "greyscale": lambda image: image.convert("L").convert("RGB"),
    "vivid and soft": lambda image: (
        ImageEnhance.Color(image).enhance(1.6).filter(ImageFilter.BoxBlur(image.width / 500))
    ),
    "captioned": captioned,
    "screenshot": _screenshot,
}


def stress(marker: Watermarker, marked: Image.Image) -> Iterator[tuple[str, Image.Image, Reading]]:
    """Each edit's name, its result, and what reading that gave."""
    for name, edit in EVERYDAY_EDITS.items():
        edited = edit(marked)
        yield name, edited, marker.read(edited)
