"""A marked copy is its original plus the mark, in every format."""

import io
import struct
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageOps, ImageSequence, IptcImagePlugin, PngImagePlugin

from .builders import PROFILE, animated, chunk, claiming, clear, opened, saved, segment

XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><dc:rights>Zo\xc3\xab</dc:rights></x:xmpmeta>'
IPTC = b"\x1c\x02\x74\x00\x04mine"
DRAWN = {"icc_profile", "xmp", "dpi", "comment", "loop", "gamma", "progressive", "Title"}


def exif(orientation=6):
    tags = Image.Exif()
    tags[0x0112], tags[0x013B], tags[0x8769], tags[0x8825] = orientation, "An artist", {0x8827: 200}, {1: "N"}
    return tags.tobytes()


def properties(data):
    image = opened(data)
    tags = image.getexif()
    found = {name: value for name, value in image.info.items() if name in DRAWN}
    found |= {"kind": (image.format, image.size), "iptc": IptcImagePlugin.getiptcinfo(image)}
    found |= {"exif": (tags.get(0x0112, 1), tags.get(0x013B), dict(tags.get_ifd(0x8769)), dict(tags.get_ifd(0x8825)))}
    found |= {name: getattr(image, name, None) for name in ("quantization", "layer")}
    frames = [
        (np.asarray(each.convert("RGBA")), each.info.get("duration") or 0) for each in ImageSequence.Iterator(image)
    ]
    return found | {"timing": [duration for _, duration in frames]}, np.stack([pixels for pixels, _ in frames])


def text_chunks():
    chunks = PngImagePlugin.PngInfo()
    chunks.add_text("Title", "夏", zip=True)
    chunks.add_itxt("XML:com.adobe.xmp", XMP.decode())
    chunks.add(b"gAMA", (45455).to_bytes(4))
    return chunks


def ycck(image):
    inks = np.asarray(image.convert("CMYK"))
    stored = 255 - np.asarray(Image.fromarray(inks[..., :3]).convert("YCbCr"))
    data = saved(Image.frombytes("CMYK", image.size, np.dstack([stored, inks[..., 3]]).tobytes()), "JPEG", quality=90)
    return data[: (at := data.index(b"Adobe") + 11)] + b"\2" + data[at + 1 :]


TAGGED = {"icc_profile": PROFILE, "exif": exif(), "xmp": XMP}
PHOTOSHOP = segment(0xED, b"Photoshop 3.0\x008BIM\x04\x04\0\0" + len(IPTC).to_bytes(4) + IPTC + b"\0")
FILES = {
    "jpeg": lambda image: saved(image, "JPEG", quality=85, dpi=(300, 300), comment="hi", extra=PHOTOSHOP, **TAGGED),
    "progressive jpeg": lambda image: saved(image, "JPEG", quality=90, progressive=True, subsampling=1),
    "grey jpeg": lambda image: saved(image.convert("L"), "JPEG", quality=90, optimize=True),
    "cmyk jpeg": lambda image: saved(image.convert("CMYK"), "JPEG", quality=90),
    "ycck jpeg": ycck,
    "rgb jpeg": lambda image: saved(image, "JPEG", quality=90, keep_rgb=True),
    "png": lambda image: saved(clear(image), "PNG", dpi=(144, 144), pnginfo=text_chunks(), **TAGGED),
    "palette png": lambda image: saved(image.quantize(200), "PNG", transparency=199),
    "grey alpha png": lambda image: saved(clear(image.convert("L")), "PNG"),
    "animated png": lambda image: animated(image, "PNG"),
    "tiff": lambda image: saved(clear(image), "TIFF", dpi=(300, 300), icc_profile=PROFILE, exif=exif(1)),
    "turned tiff": lambda image: saved(image, "TIFF", compression="tiff_lzw", tiffinfo={274: 6, 700: XMP, 33723: IPTC}),
    "cmyk tiff pages": lambda image: animated(image.convert("CMYK"), "TIFF"),
    "webp": lambda image: saved(clear(image), "WEBP", quality=90, **TAGGED),
    "lossless animated webp": lambda image: animated(image, "WEBP", lossless=True, method=0),
    "avif": lambda image: saved(image, "AVIF", quality=85, speed=10, **TAGGED),
    "bmp": lambda image: saved(image, "BMP", dpi=(150, 150)),
    "alpha bmp": lambda image: cv2.imencode(".bmp", np.asarray(clear(image)))[1].tobytes(),
    "animated gif": lambda image: animated(image, "GIF", comment="hi"),
    "transparent gif": lambda image: animated(clear(image), "GIF", disposal=2),
}


@pytest.mark.parametrize("kind", FILES)
def test_the_output_is_the_input_plus_the_mark(kind, marker, image):
    original = FILES[kind](image)
    marked = marker.embed(original, "Zoë")
    (before, pixels), (after, marked_pixels) = properties(original), properties(marked)
    visible = pixels[..., 3] > 0
    assert marker.read(marked).payload == marker.read(opened(marked)).payload == "Zoë"
    assert after == before
    assert (marked_pixels[..., 3] == pixels[..., 3]).all()
    assert cv2.PSNR(pixels[visible][:, :3], marked_pixels[visible][:, :3]) > 33
    assert "jpeg" not in kind or 0.8 < len(marked) / len(original) < 1.25


@pytest.mark.parametrize("format", [".png", ".tif"])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_sixteen_bits_stay_sixteen(format, channels, marker, image):
    pixels = (
        np.asarray(clear(image))[..., :channels].astype(np.uint16) * 256
        + np.arange(400, dtype=np.uint16)[:, None] % 251
    )
    marked = marker.embed(cv2.imencode(format, pixels)[1].tobytes(), "deep")
    result = np.atleast_3d(cv2.imdecode(np.frombuffer(marked, np.uint8), cv2.IMREAD_UNCHANGED))
    assert (result.dtype, result.shape, marker.read(marked).payload) == (np.uint16, pixels.shape, "deep")
    assert cv2.PSNR(result, pixels, 65535) > 43
    assert (result[..., 3:] == pixels[..., 3:]).all()
    assert len(np.unique(result % 256)) > 250


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_a_tiff_opens_in_an_independent_reader_without_its_preview_page(orientation, scale, marker, image):
    pixels, file = np.asarray(image) * scale, io.BytesIO()
    with tifffile.TiffWriter(file, byteorder=">") as writer:
        writer.write(pixels, compression="zlib", extratags=[(315, "s", 0, "Zoë".encode()), (274, "H", 1, orientation)])
        writer.write(pixels[::4, ::4], subfiletype=1)
    marked = marker.embed_file(file.getvalue(), "x")
    (page,) = tifffile.TiffFile(io.BytesIO(marked.data)).pages
    assert (page.tags[315].value, page.tags[274].value, marked.notes) == (
        "Zoë",
        orientation,
        ("its unmarked preview was removed",),
    )
    assert cv2.PSNR(page.asarray(), pixels, 255 * int(scale)) > 43


@pytest.mark.parametrize(("mode", "scale"), [("RGB", np.uint8(1)), ("RGB;16", np.uint16(257))])
def test_heic_keeps_its_depth_metadata_and_way_up(mode, scale, marker, image):
    pillow_heif.encode(
        mode, image.size, (np.asarray(image) * scale).tobytes(), file := io.BytesIO(), quality=70, **TAGGED
    )
    marked = marker.embed(file.getvalue(), "phone")
    before, after = (pillow_heif.open_heif(each) for each in (file, io.BytesIO(marked)))
    assert marker.read(marked).payload == "phone"
    assert all(after.info[name] == before.info[name] for name in ("bit_depth", "icc_profile", "xmp"))
    assert cv2.PSNR(np.asarray(before), np.asarray(after)) > 35


def test_no_unmarked_preview_stays_and_a_broken_signature_is_reported(marker, image):
    preview = saved(image.resize((80, 64)), "JPEG")
    directory = (
        struct.pack("<H", 2) + struct.pack("<HHII", 513, 4, 1, 56) + struct.pack("<HHII", 514, 4, 1, len(preview))
    )
    tags = b"Exif\0\0II*\0\x08\0\0\0" + struct.pack("<HHHIII", 1, 274, 3, 1, 8, 26) + directory + bytes(4) + preview
    thumbnails = XMP.replace(b"<dc:", b"<xmp:Thumbnails><xmpGImg:image>/9j/4A</xmpGImg:image></xmp:Thumbnails><dc:")
    extra = segment(0xED, b"Photoshop 3.0\x008BIM\x04\x0c\0\0" + len(preview).to_bytes(4) + preview)
    extra += segment(0xEB, b"JP\0\1\0\0\0\1\0\0\0\0jumbc2pa" + preview)
    original = saved(image, "JPEG", quality=90, exif=tags, xmp=thumbnails, extra=extra) + preview + b"maker's data"
    marked = marker.embed_file(original, "x")
    assert (original.count(preview), marked.data.count(b"\xff\xd8\xff")) == (4, 1)
    assert not any(part in marked.data for part in (preview[-99:], b"/9j/", b"c2pa"))
    assert (opened(marked.data).getexif()[274], marked.data[-12:], len(marked.notes)) == (8, b"maker's data", 2)
    with pytest.warns(UserWarning, match="C2PA"):
        marker.embed(saved(image, "PNG")[:-12] + chunk(b"caBX", b"signed") + chunk(b"IEND", b""), "x")


def test_a_phone_files_previews_are_marked_and_its_maps_are_kept(marker, image):
    gain_map = Image.linear_gradient("L")
    original = saved(image, "MPO", save_all=True, append_images=[image.resize((360, 288)), gain_map], quality=92)
    before, after = opened(original), opened(marker.embed(original, "phone"))
    assert [marker.read(each.copy()).payload for each in ImageSequence.Iterator(after)] == ["phone", "phone", None]
    before.seek(2), after.seek(2)
    assert after.tobytes() == before.tobytes()
    labelled, padded = saved(image, "JPEG", xmp=b'hdrgm:Version="1.0"'), saved(ImageOps.pad(image, (99, 160)), "JPEG")
    for appended, kept in ((saved(gain_map, "JPEG"), True), (labelled, True), (padded, False)):
        assert marker.embed(saved(image, "JPEG") + appended, "phone").endswith(appended) == kept


def test_a_motion_photos_video_is_dropped_only_on_request(marker, image):
    original = saved(image, "JPEG", quality=90) + b"\0\0\0\x18ftypmp42"
    with pytest.raises(ValueError, match=r"motion photo's video.*--drop-extras"):
        marker.embed(original, "x")
    marked = marker.embed_file(original, "x", drop_extras=True)
    assert (b"ftyp" in marked.data, marked.notes) == (False, ("left out a motion photo's video",))


@pytest.mark.parametrize(("kind", "target"), [("jpeg", "tiff"), ("jpeg", "png"), ("png", "webp"), ("tiff", "png")])
def test_a_conversion_keeps_the_profile_tags_and_way_up(kind, target, marker, image):
    original = FILES[kind](image)
    converted = marker.embed_file(original, "x", format=target, drop_extras=True).data
    before, after = (np.asarray(ImageOps.exif_transpose(opened(each))) for each in (original, converted))
    assert (opened(converted).format, opened(converted).info["icc_profile"]) == (target.upper(), PROFILE)
    assert properties(converted)[0]["exif"][1:] == ("An artist", {0x8827: 200}, {1: "N"})
    assert cv2.PSNR(before, after) > 43


def test_saving_with_coarse_tables_does_not_round_the_mark_away(marker, photo):
    original = saved(Image.fromarray(photo), "JPEG", quality=50)
    plain = saved(marker.embed(opened(original), "x"), "JPEG", quality=50)
    margins = [marker.read(each).margin or 0 for each in (plain, marker.embed_file(original, "x", verify=False).data)]
    assert margins[1] > margins[0] + 0.5


def test_a_large_jpeg_is_read_small_and_reported_at_full_size(marker, image):
    marked = marker.embed(saved(image.resize((2501, 2001)), "JPEG"), "big")
    assert (marker.read(marked).payload, marker.read(marked).region) == ("big", (0, 0, 2501, 2001))


REFUSED = {
    "1-bit": lambda image: saved(image.convert("1"), "TIFF", compression="group4"),
    "floating-point": lambda image: saved(image.convert("F"), "TIFF"),
    "12-bit": lambda image: claiming(data := saved(image, "JPEG"), data.index(b"\xff\xc0") + 4, "B", 12),
    "raw file": lambda image: saved(image, "TIFF", tiffinfo={50706: b"\1\4\0\0"}),
    "claims 60000 x 60000": lambda image: claiming(
        data := saved(image, "JPEG"), data.index(b"\xff\xc0") + 5, ">HH", 60000, 60000
    ),
    "claims 99999 x 99999": lambda image: claiming(saved(image, "PNG"), 16, ">II", 99999, 99999),
    "claims 16384 x 16384": lambda image: claiming(saved(image, "WEBP", lossless=True, method=0), 21, "<I", 2**28 - 1),
    "in each of 3 frames": lambda image: claiming(animated(image, "GIF"), 6, "<HH", 9000, 9000),
    "over 2000 frames": lambda image: b"GIF89a\xc8\0\xc8\0\0\0\0" + b",\0\0\0\0\1\0\1\0\0\2\2D\1\0" * 10**6,
    "empty": lambda image: b"",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_marked_is_refused_for_its_cause(cause, marker, image):
    with pytest.raises(ValueError, match=cause):
        marker.embed(REFUSED[cause](image), "x")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["jpeg", "png", "tiff", "webp", "avif", "bmp", "animated gif"])
def test_damage_gives_a_value_error_and_nothing_else(kind, marker, image):
    data, rng = FILES[kind](image.resize((160, 128))), np.random.default_rng(0)
    for length in (5, 20, 70, len(data) // 2):
        with pytest.raises(ValueError):
            marker.embed_file(data[:length], "x", verify=False)
    for at in rng.integers(200, size=12):
        try:
            assert marker.embed_file(claiming(data, at, "B", data[at] ^ 0x55), "x", verify=False).data
        except ValueError as error:
            assert "\n" not in str(error)


def test_threads_can_share_a_marker(marker, image):
    original, payloads = saved(image, "JPEG", quality=90), [f"user {number}" for number in range(24)]
    with ThreadPoolExecutor(8) as pool:
        marked = list(pool.map(lambda payload: marker.embed(original, payload), payloads))
        assert [reading.payload for reading in pool.map(marker.read, marked)] == payloads
    assert marked[-1] == marker.embed(original, payloads[-1])


def test_a_strong_mark_passes_the_check_at_every_shift(marker, photo):
    original = saved(Image.fromarray(photo).resize((1400, 934)), "JPEG", quality=90)
    assert {marker.embed_file(original, str(number)).strength for number in range(16)} == {1}


def test_a_flat_png_stays_far_smaller_than_noise_would_make_it(marker):
    poster = np.full((900, 1200, 3), (240, 225, 190), np.uint8)
    poster[200:600, 300:800] = 30, 70, 140
    marked = marker.embed(saved(Image.fromarray(poster), "PNG"), "poster")
    assert marker.read(marked).payload == "poster"
    assert len(marked) < len(saved(Image.fromarray(marker.embed(poster, "poster")), "PNG")) / 2
