"""Finding and decoding picture files."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from watermark_common.io.files import walk

_DECODERS = "JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF"
# HEIC is listed so that such a file is reported, and not passed over as if the folder were done.
_SUFFIXES = {".avif", ".bmp", ".gif", ".heic", ".heif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}


def list_images(folder: Path) -> list[Path]:
    """All pictures at any depth, in a fixed order. A folder that cannot be opened is listed, to fail when read."""
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is not a folder; expected a folder of pictures.")
    paths = [path for path in walk(folder, set()) if path.suffix.lower() in _SUFFIXES or path.is_dir()]
    if not paths:
        raise ValueError(f"{folder} holds no pictures; expected files ending in {', '.join(sorted(_SUFFIXES))}.")
    return paths


def to_rgb(image: Image.Image) -> np.ndarray:
    """A Pillow image of any mode as uint8 (H, W, 3), over white where it is transparent."""
    if image.mode.startswith("I;16"):  # Pillow would clip these to 255 rather than scale them.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def read_image(path: Path) -> np.ndarray:
    """The picture as a viewer shows it, upright. Its content tells its format."""
    try:
        with Image.open(path, formats=_DECODERS) as image:
            return to_rgb(ImageOps.exif_transpose(image))
    except UnidentifiedImageError:
        raise ValueError(f"{str(path)!r}: Not a picture; expected one of {', '.join(_DECODERS)}.") from None
    except (OSError, SyntaxError, EOFError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"{str(path)!r}: Cannot read it: {getattr(error, 'strerror', None) or error}") from error
