"""Whatever a file holds beside its picture is kept, refused or reported."""

import io
import struct

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image

from hiwl_jax import formats
from hiwl_jax.formats.heif.boxes import Container

from .builders import VIDEO, animated, box, chunk, claiming, clear, opened, png_with, saved, saved_heic, xmp

NOISE = np.random.default_rng(0).bytes(6000)
MAKERS = {name: lambda image, name=name: saved(image, name) for name in ("PNG", "WEBP", "GIF", "BMP", "TIFF")}
MAKERS |= {"HEIC": saved_heic, "AVIF": lambda image: saved(image, "AVIF", speed=10)}


def with_meta_last(data):
    """As Samsung's phones write it. The old box becomes free space, so that no offset changes."""
    start = data.index(b"meta") - 4
    end = start + int.from_bytes(data[start : start + 4])
    return data[:start] + box(b"free", bytes(end - start - 8)) + data[end:] + data[start:end]


def with_longer_mdat(data, more):
    start = data.index(b"mdat") - 4
    return claiming(data, start, ">I", len(data) - start + len(more)) + more


MOTION_PHOTOS = {
    "own box": lambda data: data + box(b"mpvd", VIDEO),
    "meta last": lambda data: with_meta_last(data) + box(b"sefd", b"MotionPhoto_Data" + VIDEO),
    "appended": lambda data: data + VIDEO,
    "inside mdat": lambda data: with_longer_mdat(data, VIDEO),
}


@pytest.mark.parametrize("place", MOTION_PHOTOS)
@pytest.mark.parametrize("format", ["HEIC", "AVIF"])
def test_a_motion_photos_video_is_found_wherever_it_lies(format, place, copy, small):
    original = MOTION_PHOTOS[place](MAKERS[format](small))
    with pytest.raises(ValueError, match="motion photo's video"):
        copy(original)
    assert copy(original, drop_extras=True).notes == ("left out a motion photo's video",)


def test_a_description_after_the_pixels_is_understood(copy, small):
    assert copy(with_meta_last(saved_heic(small, thumbnails=[64]))).notes == ("its unmarked preview was removed",)


@pytest.mark.parametrize("format", MAKERS)
def test_data_after_the_picture_is_refused_or_reported(format, copy, small):
    original = MAKERS[format](small)
    assert copy(original + bytes(100)).notes == copy(original).notes
    assert "left out data after the picture" in copy(original + b"camera settings").notes
    with pytest.raises(ValueError, match="data after the picture"):
        copy(original + b"PK" + NOISE)


def test_unknown_boxes_and_chunks_are_refused_or_reported(copy, small):
    assert copy(MAKERS["AVIF"](small) + box(b"a\x1bcd", b"settings")).notes == ("left out its a?cd box",)
    webp = saved(small, "WEBP", xmp=xmp()) + b"LAYR" + len(NOISE).to_bytes(4, "little") + NOISE
    with pytest.raises(ValueError, match="LAYR chunk"):
        copy(claiming(webp, 4, "<I", len(webp) - 8))


def test_png_chunks_that_describe_the_old_pixels_go(copy, small):
    stale = [chunk(kind, b"\x08\x08\x08") for kind in (b"sBIT", b"sPLT", b"dSIG", b"suMS")]
    kept = [chunk(b"prVt", b"mine"), chunk(b"cLLI", bytes(range(8)))]
    marked = copy(png_with(small, *stale, *kept))
    assert [each in marked.data for each in stale + kept] == [False] * 4 + [True] * 2
    assert len(marked.notes) == 4


def test_heic_keeps_premultiplied_alpha(copy, small):
    original = saved_heic(clear(small).convert("RGBa"))
    before, after = (pillow_heif.open_heif(io.BytesIO(each)) for each in (original, copy(original).data))
    assert after.mode == before.mode == "RGBa"
    assert cv2.PSNR(np.asarray(before), np.asarray(after)) > 33
    straight = np.asarray(opened(copy(original, format="png").data))[10:35, 60:120, :3]
    assert cv2.PSNR(straight, np.asarray(small)[10:35, 60:120]) > 25


@pytest.mark.parametrize("format", ["HEIC", "AVIF"])
def test_light_levels_are_kept(format, copy, small):
    # The box replaces another of its size, which both encoders write and no decoder needs.
    levels, original = box(b"clli", struct.pack(">HH", 1000, 400) + bytes(4)), MAKERS[format](small)
    original = original.replace(box(b"pixi", b"\0\0\0\0\3\x08\x08\x08"), levels)
    marked = copy(original).data
    assert levels in original and levels in marked
    result = pillow_heif.open_heif(io.BytesIO(marked)) if format == "HEIC" else opened(marked)
    assert cv2.PSNR(np.asarray(result), np.asarray(small)) > 28
    assert copy(original, format="png").notes == ("left out its HDR light levels",)


def test_an_avif_keeps_its_number_of_plays(copy, small):
    converted = copy(animated(small, "WEBP", lossless=True, method=0), format="avif").data
    assert opened(copy(copy(converted).data, format="webp").data).info["loop"] == 3


def test_an_animated_avif_does_not_record_when_it_was_marked(copy, small):
    marked = copy(animated(small, "AVIF", speed=10)).data
    assert marked[marked.index(b"mvhd") + 8 :][:16] == bytes(16)


def test_an_avifs_hidden_edges_stay_hidden(copy, small):
    crop = box(b"clap", struct.pack(">4IiIiI", 160, 1, 128, 1, -16, 1, 8, 1))
    # The last step flags the crop as essential, as decoders demand.
    marked = copy(Container(saved(small, "AVIF", speed=10)).with_properties([crop]).replace(b"\x83\4\5", b"\x83\4\x85"))
    assert cv2.PSNR(np.asarray(opened(marked.data)), np.asarray(small)[24:152, :160]) > 28


@pytest.mark.parametrize("range_", ["full", "limited"])
@pytest.mark.parametrize("mode", ["L", "LA", "RGB"])
def test_an_avif_is_decoded_as_pillow_decodes_it(mode, range_, small):
    image = clear(small.convert("L")) if mode == "LA" else small.convert(mode)
    data = saved(image, "AVIF", speed=10, range=range_, subsampling="4:2:0" if mode == "RGB" else "4:0:0")
    ours, theirs = next(formats.views(data)).to_pillow().convert("RGBA"), opened(data).convert("RGBA")
    assert cv2.PSNR(np.asarray(ours), np.asarray(theirs)) > 45


@pytest.mark.parametrize(("format", "count"), [("TIFF", 5), ("MPO", 3), ("HEIC", 3)])
def test_a_mark_on_any_page_is_found(format, count, marker, image):
    pages = [image.transpose(Image.Transpose.FLIP_LEFT_RIGHT).resize((200, 160))] * count
    pages[1] = marker.embed(image, "page")
    if format == "HEIC":
        data = saved_heic(pages[0], append_images=[pillow_heif.from_pillow(page)[0] for page in pages[1:]])
    else:
        data = saved(pages[0], format, save_all=True, append_images=pages[1:])
    assert [view.pixels.shape[1::-1] for view in formats.views(data)] == [page.size for page in pages]
    assert marker.read(data).payload == "page"
