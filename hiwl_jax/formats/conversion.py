"""Prepares a decoded picture for another format. Each part of it is carried over, refused or reported."""

import dataclasses
import re

import numpy as np

from hiwl_jax.formats.errors import Refusal
from hiwl_jax.formats.metadata import exif, xmp
from hiwl_jax.formats.picture import Frame, Picture

_USUAL = {"icc_profile", "exif", "xmp"}
# What a picture from another format keeps in each. Nothing converts to GIF.
_HOLDS = {
    "JPEG": {*_USUAL, "CMYK", "grey", "iptc", "dpi"},
    "PNG": {*_USUAL, "transparency", "depth", "frames", "grey", "code_points", "text", "dpi"},
    "TIFF": {*_USUAL, "transparency", "depth", "CMYK", "grey", "iptc", "dpi"},
    "WEBP": {*_USUAL, "transparency", "frames"},
    "AVIF": {*_USUAL, "transparency", "frames", "grey", "code_points"},
    "HEIC": {*_USUAL, "transparency", "grey", "code_points"},
    "BMP": {"transparency", "dpi"},
}
_WORDS = {
    "depth": "16-bit samples",
    "grey": "grey colour profile",
    "icc_profile": "colour profile",
    "code_points": "HDR or unusual colour space",
    "exif": "EXIF",
    "xmp": "XMP",
}
_PROFILE_COLOUR_SPACE = slice(16, 20)
# Records that give only a character set and versions. Photoshop writes them into most files.
_EMPTY_IPTC = re.compile(rb"(?:\x1c\x01Z\x00\x03...|\x1c[\x01\x02]\x00\x00\x02..)*\x00*", re.DOTALL)


def _carry_colour_space(picture: Picture, holds: set[str]) -> None:
    """Turns a colour space that the target cannot state into an ICC profile."""
    metadata = picture.metadata
    calibration = metadata.pop("calibration", None)
    if "code_points" in metadata:
        calibration = metadata["code_points"].calibration()
        if calibration is None:
            return
        metadata.pop("icc_profile", None)  # The code points overrule it.
        if "code_points" not in holds or calibration.is_srgb:
            del metadata["code_points"]
    if calibration and not calibration.is_srgb:  # Also beside code points, which older viewers pass over.
        metadata["icc_profile"] = calibration.icc_profile("grey" in holds and picture.frames[0].mode in ("L", "LA"))


def _carry_metadata(picture: Picture, target: str) -> None:
    metadata, holds = picture.metadata, _HOLDS[target]
    _carry_colour_space(picture, holds)
    if extension := metadata.pop("xmp_extension", None):
        metadata["xmp"] = xmp.join_extension(metadata.get("xmp", b""), extension)
    if "xmp" in metadata:
        metadata["xmp"] = xmp.without_appended_images(xmp.without_video(metadata["xmp"]))
    if "text" not in holds and (text := metadata.pop("text", None)):
        if "xmp" in holds:
            metadata["xmp"] = xmp.with_text(metadata.get("xmp", b""), text)
            picture.note("its text moved into XMP")
        else:
            picture.add_extra("text")
    if "dpi" not in holds and metadata.pop("dpi", None):
        picture.note(f"{target} does not record its DPI")
    if "iptc" not in holds and not _EMPTY_IPTC.fullmatch(metadata.pop("iptc", b"")):
        picture.add_extra("IPTC records")


def _turn_upright(picture: Picture) -> None:
    metadata = picture.metadata
    if (orientation := exif.orientation(metadata.get("exif", b""))) == 1:
        return
    picture.frames = [
        frame._replace(pixels=np.ascontiguousarray(exif.turn_upright(frame.pixels, orientation)))
        for frame in picture.frames
    ]
    metadata["exif"] = exif.with_orientation(metadata["exif"], 1)
    if "xmp" in metadata:
        metadata["xmp"] = xmp.with_orientation(metadata["xmp"], 1)


def _needs(picture: Picture, source: str) -> list[str]:
    """What a format must hold to take this picture whole."""
    first, several = picture.frames[0], len(picture.frames) > 1
    alphas = (frame.pixels[..., -1] for frame in picture.frames if frame.has_alpha)
    has = {
        "transparency": any(alpha.min() < np.iinfo(alpha.dtype).max for alpha in alphas),
        "depth": first.deep,
        "CMYK": first.mode == "CMYK",
        "frames": several and source != "TIFF",
        "pages": several and source == "TIFF",
        "grey": picture.metadata.get("icc_profile", b"")[_PROFILE_COLOUR_SPACE] == b"GRAY",
    }
    return [*filter(has.__getitem__, has), *picture.metadata]


def convert(picture: Picture, source: str, target: str) -> Picture:
    """The picture, ready to be written as `target`. Raises ValueError if that format cannot hold it."""
    if target not in _HOLDS:
        raise Refusal(f"Cannot write it as {target}. Keep it as {source}, or choose PNG, JPEG, TIFF or WEBP.")
    if source in ("JPEG", "HEIC"):  # Its further frames are other views, which are among the extras.
        picture.frames = [picture.frames[0]._replace(quantiser=None)]
    elif source == "PNG" and picture.native.has_poster:
        del picture.frames[0]
    for extra in picture.native_extras:
        picture.add_extra(extra)
    for detail in picture.native_details:
        picture.note(f"left out {detail}")
    _carry_metadata(picture, target)
    if lost := [_WORDS.get(part, part) for part in _needs(picture, source) if part not in _HOLDS[target]]:
        raise Refusal(f"{target} would lose its {' and '.join(lost)}. Keep it as {source}.")
    if target == "WEBP":  # Browsers pass over a WebP's EXIF orientation.
        _turn_upright(picture)
    if "transparency" not in _HOLDS[target] and (first := picture.frames[0]).has_alpha:
        picture.frames = [Frame(np.ascontiguousarray(first.pixels[..., :-1]), first.mode[:-1])]
    return dataclasses.replace(picture, native=None, motion=None)
