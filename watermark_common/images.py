"""Finding and decoding picture files."""

from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

_DECODERS = "JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF"
# HEIC is listed so that such a file is reported, and not passed over as if the folder were done.
_SUFFIXES = {".avif", ".bmp", ".gif", ".heic", ".heif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}


def list_images(folder: Path) -> list[Path]:
    """All pictures at any depth, in a fixed order. Hidden files, such as macOS's `._` companions, are left out."""
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is not a folder; expected a folder of pictures.")
    paths = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in _SUFFIXES
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and path.is_file()
    )
    if not paths:
        raise ValueError(f"{folder} holds no pictures; expected files ending in {', '.join(sorted(_SUFFIXES))}.")
    return paths


def open_image(file: Path | IO[bytes]) -> Image.Image:
    """Decodes a picture by its content. Its pixels stay as they are stored, whichever way up it displays."""
    try:
        with Image.open(file, formats=_DECODERS) as image:
            image.load()
            return image
    except UnidentifiedImageError:
        raise ValueError(f"Not a picture that can be decoded; expected an ordinary {', '.join(_DECODERS)}.") from None
    except (OSError, SyntaxError, EOFError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"Cannot read it: {getattr(error, 'strerror', None) or error}") from error


def to_rgb(image: Image.Image) -> np.ndarray:
    """A Pillow image of any mode as uint8 (H, W, 3), over white where it is transparent."""
    if image.mode.startswith("I;16"):  # Pillow would clip these to 255 rather than scale them.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def read_image(path: Path) -> np.ndarray:
    """The picture as a viewer shows it, upright."""
    try:
        return to_rgb(ImageOps.exif_transpose(open_image(path)))
    except ValueError as error:
        raise ValueError(f"{str(path)!r}: {error}") from error
