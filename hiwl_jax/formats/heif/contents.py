"""Accounts for all that an AVIF or HEIC holds beside its picture: each part is kept, refused or reported."""

import struct
from collections.abc import Collection

from hiwl_jax.formats.heif import scene
from hiwl_jax.formats.heif.boxes import TRANSFORMS, Box, Container
from hiwl_jax.formats.heif.scene import EXIF, XMP
from hiwl_jax.formats.metadata import take_blocks
from hiwl_jax.formats.metadata.colour import UNSPECIFIED, CodePoints
from hiwl_jax.formats.picture import PREVIEW_REMOVED, SIGNATURE_REMOVED, VIDEO, VIDEO_START, Picture, printable

_C2PA_BOX = bytes.fromhex("d8fec3d61b0e483c92975828877ec481")
# Properties that an encoder writes anew, or that decoding applies.
_REWRITTEN = {b"av1C", b"hvcC", b"a1op", b"a1lx", b"lsel", b"ispe", b"pixi", b"colr", *TRANSFORMS}
# Properties that stay true of the marked picture, and are copied.
_COPIED = dict.fromkeys((b"clli", b"mdcv", b"cclv", b"amve", b"reve", b"ndwt"), "its HDR light levels")
_COPIED |= dict.fromkeys((b"udes", b"altt"), "its description") | dict.fromkeys((b"crtt", b"mdft"), "its dates")
_COPIED |= {b"pasp": "the shape of its pixels"}
_LONGEST_GAP = 64  # Writers leave a few unused bytes between items.


def picture_properties(file: Container, kind: bytes) -> list[bytes]:
    """The picture's properties of this kind. A grid of tiles may leave them to its tiles."""
    for item in (file.primary, *sorted(file.with_parts({file.primary}))):
        if found := file.properties(item, kind):
            return [file.body(box) for box in found]
    return []


def nclx(file: Container) -> tuple[int, int, int, int] | None:
    """The numbers of the picture's primaries, transfer curve and matrix, and whether it uses the full range."""
    for body in picture_properties(file, b"colr"):
        if body.startswith(b"nclx"):
            primaries, transfer, matrix, flags = struct.unpack_from(">HHHB", body, 4)
            return primaries, transfer, matrix, flags >> 7
    return None


def code_points_to_write(picture: Picture) -> CodePoints:
    """What a converted picture's nclx box says. Beside a profile it must not claim sRGB."""
    usual = CodePoints(UNSPECIFIED, UNSPECIFIED) if "icc_profile" in picture.metadata else CodePoints(1, 13)
    return picture.metadata.get("code_points", usual)


def _take_metadata(file: Container, picture: Picture, icc_profile: bytes | None) -> set[int]:
    """Records the colour space, EXIF and XMP, and returns the items that held them."""
    described = file.all_sources(b"cdsc")
    own = [*file.sources(b"cdsc", file.primary), *(item for item in file.kinds if item not in described)]
    items = {file.kinds.get(item): item for item in reversed(own)}
    block, packet = (file.content(items[kind]) if kind in items else b"" for kind in (EXIF, XMP))
    take_blocks(picture, icc_profile, block[4 + int.from_bytes(block[:4]) :], packet)
    if numbers := nclx(file):
        code_points = CodePoints(*numbers[:2])
        if not icc_profile or code_points.calibration() is None:  # A profile overrules it, but cannot say HDR.
            picture.metadata["code_points"] = code_points
    return {items[kind] for kind in (EXIF, XMP) if kind in items}


def _account_for_items(file: Container, picture: Picture, taken: set[int], copied: Collection[bytes]) -> None:
    kept = file.with_parts({file.primary} | scene.alphas(file))
    previews = file.with_parts(scene.previews(file))
    gain_maps = file.with_parts({item for item, kind in file.kinds.items() if kind == b"tmap"})
    maps = file.with_parts(file.all_sources(b"auxl"))
    descriptions = file.all_sources(b"cdsc")
    of_other_images = descriptions - set(file.sources(b"cdsc", file.primary))
    for item, kind in file.kinds.items():
        if item in kept or item in taken or item in of_other_images:
            continue
        if item in previews:
            picture.note(PREVIEW_REMOVED)
        elif item in gain_maps or item in maps:
            picture.add_extra(scene.MAPS)
        elif file.properties(item, b"ispe"):
            picture.add_extra(scene.FURTHER_IMAGES)
        elif kind.startswith(b"video/"):
            picture.add_extra(VIDEO)
        elif (content := file.content(item)) in copied:
            picture.keep_natively(f"its {printable(kind)} item", content)
        else:
            picture.leave_out(f"its {printable(kind)} item", content)


def _account_for_unlisted_data(file: Container, box: Box, picture: Picture) -> None:
    """Looks for bytes in an `mdat` box that belong to no item."""
    spans = sorted((start, end) for extents in file.extents.values() for start, end, _ in extents)
    done = box.body
    for start, end in [*(span for span in spans if box.body <= span[0] < box.end), (box.end, box.end)]:
        if start - done > _LONGEST_GAP:
            picture.leave_out("data that belongs to no image", file.data[done:start])
        done = max(done, end)


def _account_for_boxes(file: Container, picture: Picture) -> None:
    animated, end = len(picture.frames) > 1, 0
    for box in file.top:
        if box.kind == b"ftyp" and box.start:  # Another file starts here.
            break
        end = box.end
        if box.kind == b"mpvd" or (box.kind == b"moov" and not animated):
            picture.add_extra(VIDEO)
        elif box.kind == b"uuid" and file.data.startswith(_C2PA_BOX, box.body):
            picture.note(SIGNATURE_REMOVED)
        elif box.kind == b"mdat":
            if not file.find(b"moov"):
                _account_for_unlisted_data(file, box, picture)
        elif box.kind == b"free" and not VIDEO_START.search(file.body(box)):
            if file.body(box).strip(b"\0"):  # No reader looks there. Samsung's phones fill it with a log.
                picture.note("left out its free box")
        elif box.kind not in (b"ftyp", b"meta", b"moov"):
            picture.leave_out(f"its {printable(box.kind)} box", file.body(box))
    picture.leave_out("data after the picture", file.data[end:])
    tracks = [file.body(box)[8:12] for box in file.find(b"moov", b"trak", b"mdia", b"hdlr")]
    if animated and len([kind for kind in tracks if kind != b"auxv"]) > 1:
        picture.add_extra("sound or further tracks")


def take_contents(
    file: Container,
    picture: Picture,
    icc_profile: bytes | None,
    copied: Collection[bytes] = (),
    kept: Collection[int] = (),
) -> list[bytes]:
    """Records a file's metadata in its decoded picture, and all that a copy will lack.

    `copied` has the contents of other items that the encoder will write again, and `kept` the items that stay whole,
    with their properties. Returns the property boxes to add to the copy.
    """
    _account_for_items(file, picture, _take_metadata(file, picture, icc_profile) | set(kept), copied)
    _account_for_boxes(file, picture)
    properties = []
    for box in file.properties(file.primary):
        if box.kind in _REWRITTEN or (box.kind == b"pasp" and file.body(box)[:4] == file.body(box)[4:]):
            continue
        if box.kind in _COPIED and len(picture.frames) == 1:
            properties.append(file.whole(box))
            picture.native_details.append(_COPIED[box.kind])
        else:
            account = picture.keep_natively if kept else picture.leave_out
            account(_COPIED.get(box.kind, f"its {printable(box.kind)} property"), file.body(box))
    return properties
