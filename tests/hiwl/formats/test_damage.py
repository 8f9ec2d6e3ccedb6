"""Damaged files are refused, and sound ones never are."""

import io
import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from .builders import animated, chunk, claiming, clear, opened, saved, saved_tiff

END = b"\xff\xd9"


def halved(data):
    return data[: len(data) // 2] + END


def short_png(image):
    header = struct.pack(">IIBBBBB", *image.size, 8, 0, 0, 0, 0)
    rows = zlib.compress(bytes((image.width + 1) * image.height // 2))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def short_jpeg_strip(image):
    data = saved_tiff(np.asarray(image), compression="jpeg", rowsperstrip=image.height)
    sizes = tifffile.TiffFile(io.BytesIO(data)).pages[0].tags["StripByteCounts"]
    return claiming(data, sizes.valueoffset, "<I", sizes.value[0] // 2)


def oddly_sampled():
    """A JPEG whose colour is shrunk three times across, which no standard names."""
    flat = Image.new("RGB", (192, 160), "grey")
    data = saved(flat, "JPEG", subsampling=0)
    start, blocks = data.index(b"\xff\xda") + 14, "001010" * 3 + "0000" * 2  # Each block is all zeros.
    coded = int(bits := blocks * (8 * 20), 2).to_bytes(len(bits) // 8)
    return claiming(data[:start], data.index(b"\xff\xc0") + 11, "B", 0x31) + coded + END


DAMAGED = {
    "half a jpeg": lambda image: halved(saved(image, "JPEG")),
    "half a progressive jpeg": lambda image: halved(saved(image, "JPEG", progressive=True)),
    "half an oddly sampled jpeg": lambda image: oddly_sampled()[:-200] + END,
    "jpeg without its last scan": lambda image: saved(image, "JPEG", progressive=True).rpartition(b"\xff\xda")[0] + END,
    "jpeg with a hole": lambda image: (data := saved(image, "JPEG"))[:2000] + data[3000:],
    "jpeg with a lost restart": lambda image: saved(image, "JPEG", restart_marker_rows=1).replace(b"\xff\xd3", b""),
    "jpeg whose second view is cut": lambda image: saved(image, "MPO", save_all=True, append_images=[image])[:-900],
    "png with too few rows": short_png,
    "apng with too few frames": lambda image: (
        (data := animated(image, "PNG"))[: data.rindex(b"fcTL") - 4] + chunk(b"IEND", b"")
    ),
    "tiff with half a jpeg strip": short_jpeg_strip,
    "tiff that lists too few strips": lambda image: saved_tiff(
        np.asarray(image), compression="zlib", rowsperstrip=16
    ).replace(struct.pack("<HHII", 278, 4, 1, 16), struct.pack("<HHII", 278, 4, 1, 8)),
}


@pytest.mark.parametrize("kind", DAMAGED)
def test_a_file_with_pixels_missing_is_refused(kind, copy, small):
    with pytest.raises(ValueError, match="damaged"):
        copy(DAMAGED[kind](small))


def test_a_damaged_jpeg_can_still_be_read(marker, photo):
    marked = marker.embed(saved(Image.fromarray(photo), "JPEG", quality=90), "leak")
    assert marker.read(marked[: len(marked) * 4 // 5]).payload == "leak"


QUIRKS = {
    "padding": lambda data: data[:-2] + bytes(300) + END,
    "no end marker": lambda data: data[:-2],
    "zeroed scan range": lambda data: claiming(data, data.index(b"\xff\xda") + 12, "B", 0),
    "unknown jfif version": lambda data: claiming(data, 11, "B", 9),
    "bytes between segments": lambda data: data.replace(b"\xff\xdb", b"junk\xff\xdb"),
}


@pytest.mark.parametrize("quirk", QUIRKS)
def test_a_cameras_quirks_are_no_damage(quirk, copy, small):
    original = saved(small, "JPEG", quality=90)
    marked = copy(QUIRKS[quirk](original))
    assert (opened(marked.data).tobytes(), marked.notes) == (opened(copy(original).data).tobytes(), ())


def test_a_sound_files_oddities_are_not_logged(copy, small, caplog):
    assert copy(saved(small, "TIFF", tiffinfo={274: 0})).notes == ()
    assert not caplog.records


def test_rare_subsampling_is_no_damage(copy):
    subsampling, plainness = copy(oddly_sampled()).notes  # It is all grey, so there is nothing to bind a mark to.
    assert subsampling == "its rare kind of subsampling became 4:4:4" and "too little structure" in plainness


def test_a_progressive_jpeg_of_over_two_bytes_a_pixel_stays_progressive(copy, monkeypatch):
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(300, 300, 3), dtype=np.uint8))
    with monkeypatch.context() as patch:
        patch.setattr("PIL.ImageFile.MAXBLOCK", 1 << 20)
        original = saved(noise, "JPEG", quality=100, subsampling=0, progressive=True)
    marked = copy(original).data
    assert len(marked) > 2 * 300 * 300 and opened(marked).info["progressive"]
    assert cv2.PSNR(np.asarray(opened(marked)), np.asarray(opened(original))) > 40


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "GIF", "BMP"])
def test_pillows_global_limit_neither_applies_nor_changes(format, marker, image, monkeypatch):
    """A small limit stands in for a picture that is over the usual one."""
    original = saved(image, format, quality=90, speed=10, disposal=2) if format != "TIFF" else saved(image, format)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    assert marker.read(marker.embed(original, "large")).payload == "large"
    assert Image.MAX_IMAGE_PIXELS == 1000


def test_a_tiff_with_a_c2pa_manifest_in_its_own_directory(copy, small):
    data = saved(small, "TIFF")
    link = 10 + 12 * data[8]
    directory = struct.pack("<HHHII", 1, 52545, 7, 12, len(data) + 18) + bytes(4) + b"jumbc2pa sig"
    marked = copy(claiming(data, link, "<I", len(data)) + directory)
    assert b"c2pa" not in marked.data and "C2PA" in marked.notes[0]


def test_a_tiff_with_a_thumbnail_below_its_page(copy, small):
    with tifffile.TiffWriter(file := io.BytesIO(), bigtiff=True) as writer:
        writer.write(np.asarray(small), subifds=1)
        writer.write(np.asarray(small)[::4, ::4], subfiletype=1)
    marked = copy(file.getvalue())
    assert (opened(marked.data).size, marked.notes) == (small.size, ("its unmarked preview was removed",))


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
@pytest.mark.parametrize(
    ("mode", "photometric", "extra", "options"),
    [
        ("L", "minisblack", "unassalpha", {"compression": "lzw"}),
        ("L", "miniswhite", "unassalpha", {"byteorder": ">", "compression": "zlib", "predictor": True}),
        ("L", "minisblack", "assocalpha", {}),
        ("CMYK", "separated", "unassalpha", {"tile": (64, 64)}),
        ("CMYK", "separated", "assocalpha", {"planarconfig": "separate"}),
        ("RGB", "rgb", "unspecified", {}),
    ],
)
def test_a_tiff_keeps_its_extra_channel(mode, photometric, extra, options, scale, marker, image):
    colours, alpha = np.atleast_3d(image.convert(mode)), np.asarray(clear(image))[..., 3:]
    pixels = np.dstack([np.uint8(colours * (alpha / 255)) if extra == "assocalpha" else colours, alpha]) * scale
    stored = np.moveaxis(pixels, -1, 0) if "planarconfig" in options else pixels
    marked = marker.embed(saved_tiff(stored, photometric=photometric, extrasamples=[extra], **options), "x")
    (page,) = tifffile.TiffFile(io.BytesIO(marked)).pages
    assert (page.photometric.name.lower(), page.extrasamples[0].name.lower()) == (photometric, extra)
    assert (page.asarray()[..., -1] == pixels[..., -1]).all()
    assert 40 < cv2.PSNR(page.asarray(), pixels, 255 * int(scale)) < 60


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw", "jpeg"])
def test_a_tiff_in_ycbcr_becomes_rgb(compression, copy, small):
    marked = copy(saved(small.convert("YCbCr"), "TIFF", compression=compression)).data
    assert cv2.PSNR(tifffile.imread(io.BytesIO(marked)), np.asarray(small)) > 30


def test_tags_that_overlap_cannot_blow_a_file_up(copy, small):
    data = saved(small, "TIFF")
    entries = data[10 : 10 + 12 * data[8]]
    entries += b"".join(struct.pack("<HHII", 40000 + at, 7, len(data) - at, at) for at in range(2000))
    with pytest.raises(ValueError, match="overlap"):
        copy(claiming(data, 4, "<I", len(data)) + struct.pack("<H", len(entries) // 12) + entries + bytes(4))
