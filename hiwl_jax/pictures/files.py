"""Marking picture files: each is saved as it came, read back, and only then given its name."""

import io
from pathlib import Path
from typing import Any

from PIL import Image, JpegImagePlugin, PngImagePlugin

from hiwl_jax.pictures.payload import Payload
from hiwl_jax.pictures.watermarker import MOST_STRENGTH, Watermarker
from watermark_common.files import refuse_existing, write_new
from watermark_common.images import list_images, open_image

_FORMATS = {
    ".bmp": "BMP",
    ".jpeg": "JPEG",
    ".jpg": "JPEG",
    ".png": "PNG",
    ".tif": "TIFF",
    ".tiff": "TIFF",
    ".webp": "WEBP",
}
_STRENGTH_STEPS = 1, 1.4, 2, 2.8
_BITS_PER_SAMPLE = 258


def gather(inputs: list[Path], skipped: Path | None = None) -> list[tuple[Path, Path]]:
    """Each picture that the files and folders hold, with its path relative to the input that held it."""
    found = []
    for path in inputs:
        if not path.is_dir():
            found.append((path, Path(path.name)))
            continue
        inside = skipped is not None and path.resolve() in skipped.resolve().parents
        for each in list_images(path):
            if not (inside and skipped and skipped.resolve() in each.resolve().parents):
                found.append((each, each.relative_to(path)))
    return found


def plan_outputs(inputs: list[Path], output: Path) -> list[tuple[Path, Path]]:
    """Pairs of source and target. `output` is a file if it has a picture's extension, and otherwise a folder."""
    sources = gather(inputs, skipped=output)
    if output.suffix.lower() in Image.registered_extensions() and not output.is_dir():
        if len(inputs) > 1 or inputs[0].is_dir():
            raise ValueError(f"--output {output} names one file; for several pictures, name a folder.")
        return [(inputs[0], output)]
    claimed: dict[str, Path] = {}
    for source, relative in sources:
        # Many disks ignore case.
        if (rival := claimed.setdefault(str(relative).casefold(), source)) != source:
            raise ValueError(f"{rival} and {source} would both be saved as {output / relative}; mark them separately.")
    return [(source, output / relative) for source, relative in dict.fromkeys(sources)]


def _check_keepable(data: bytes, image: Image.Image) -> None:
    if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":
        raise ValueError("It has several frames or pages, and only still pictures can be marked.")
    depth = data[24] if image.format == "PNG" else max(getattr(image, "tag_v2", {}).get(_BITS_PER_SAMPLE, [8]))
    if depth > 8:
        raise ValueError(f"It has {depth} bits a sample, and marking keeps only 8. Export an 8-bit copy.")


def _save_options(data: bytes, image: Image.Image, format: str) -> dict[str, Any]:
    options = {
        name: image.info[name] for name in ("icc_profile", "exif", "xmp", "dpi", "comment") if image.info.get(name)
    }
    if format == "JPEG" and isinstance(image, JpegImagePlugin.JpegImageFile):
        sampling, progressive = JpegImagePlugin.get_sampling(image), "progressive" in image.info
        return options | {"qtables": image.quantization, "subsampling": sampling, "progressive": progressive}
    if format == "PNG" and isinstance(image, PngImagePlugin.PngImageFile):
        options["pnginfo"] = PngImagePlugin.PngInfo()
        for name, text in image.text.items():
            options["pnginfo"].add_text(name, text)
    if format == "WEBP":
        lossy = image.format in ("JPEG", "MPO") or (image.format == "WEBP" and b"VP8L" not in data)
        options |= {"quality": 92, "lossless": not lossy, "exact": True}
    if format == "TIFF":
        options["compression"] = "tiff_adobe_deflate"
    return options | {"quality": 95} if format == "JPEG" else options


def embed_file(
    marker: Watermarker, source: Path, target: Path, payload: Payload, *, strength: float, verify: bool, overwrite: bool
) -> float:
    """Marks one file, and returns the strength that it took. Raises rather than leave a file that does not read."""
    refuse_existing(target, overwrite)
    data = source.read_bytes()
    original = open_image(io.BytesIO(data))
    _check_keepable(data, original)
    if original.format == "MPO" and target.exists() and target.samefile(source):
        raise ValueError("It holds extra images, such as a depth map, that marking in place would lose. Mark a copy.")
    own_format = "JPEG" if original.format == "MPO" else original.format
    format = own_format if target.suffix.lower() == source.suffix.lower() else _FORMATS.get(target.suffix.lower())
    if format is None or format not in _FORMATS.values():
        raise ValueError(f"Cannot write {format or target.suffix}; name an output ending in {', '.join(_FORMATS)}.")
    image = original
    if image.mode == "P" or "transparency" in image.info:  # A palette has no room for a mark's small changes.
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    if image.has_transparency_data and format in ("JPEG", "BMP"):
        raise ValueError(f"It has transparency, which {format} would lose; name a .png or .webp output.")

    options = _save_options(data, original, format)
    for attempt in sorted({min(strength * step, MOST_STRENGTH) for step in _STRENGTH_STEPS}):
        saved = io.BytesIO()
        marker.embed(image, payload, attempt).save(saved, format, **options)
        if not verify or (read := marker.read(open_image(saved)).payload) == payload:
            write_new(target, saved.getvalue(), overwrite)
            return attempt
    if read is not None:
        raise ValueError("It already carries another payload under this key; mark the original instead.")
    raise ValueError(f"The mark did not read back, even at strength {attempt:g}. Use a larger copy or a .png output.")
