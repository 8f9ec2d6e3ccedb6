"""Metadata stays true: converting keeps it, and claims that marking makes false go."""

import hashlib
import io
import struct
from xml.etree import ElementTree

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps

from .builders import PROFILE, VIDEO, animated, chunk, claiming, opened, png_with, saved, saved_heic, segment, xmp

EXTENSION = b"http://ns.adobe.com/xmp/extension/\0"
P3, P3_TO_SRGB = (12, 13), np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]])


def properties(packet):
    """An XMP packet's attributes and texts, by their local names. It must be well formed."""
    elements = list(ElementTree.fromstring(packet).iter())
    pairs = [(each.tag, "".join(each.itertext())) for each in elements]
    return {name.split("}")[-1]: text for name, text in pairs + [item for each in elements for item in each.items()]}


def shown(data, colour):
    """The sRGB colour that a file's profile makes of this one."""
    profile = ImageCms.ImageCmsProfile(io.BytesIO(opened(data).info["icc_profile"]))
    patch = Image.new("RGB" if len(colour) == 3 else "L", (1, 1), colour)
    return ImageCms.profileToProfile(patch, profile, ImageCms.createProfile("sRGB"), outputMode="RGB").getpixel((0, 0))


def from_light(light):
    return 255 * (1.055 * light ** (1 / 2.4) - 0.055)


def avif_in(image, primaries, transfer):
    data = saved(image, "AVIF", speed=10)
    return claiming(data, data.index(b"nclx") + 4, ">HH", primaries, transfer)


COLOUR_SPACES = {
    "png": lambda image, numbers: png_with(image, chunk(b"cICP", bytes([*numbers, 0, 1]))),
    "avif": lambda image, numbers: avif_in(image, *numbers),
    "heic": lambda image, numbers: saved_heic(
        image, color_primaries=numbers[0], transfer_characteristics=numbers[1], matrix_coefficients=6, full_range_flag=1
    ),
}


@pytest.mark.parametrize("source", COLOUR_SPACES)
def test_a_wide_colour_space_becomes_an_equal_profile(source, copy, small):
    original, colour = COLOUR_SPACES[source](small, P3), (180, 110, 90)
    expected = from_light(P3_TO_SRGB @ ((np.array(colour) / 255 + 0.055) / 1.055) ** 2.4)
    for data in (original, copy(original).data):
        np.testing.assert_allclose(shown(copy(data, format="jpeg").data, colour), expected, atol=1.5)
    with pytest.raises(ValueError, match="colour profile"):
        copy(original, format="bmp")


@pytest.mark.parametrize("source", COLOUR_SPACES)
def test_hdr_goes_only_where_it_can_be_stated(source, copy, small):
    original = COLOUR_SPACES[source](small, (9, 16))
    assert chunk(b"cICP", bytes([9, 16, 0, 1])) in copy(original, format="png").data
    assert all(b"nclx\0\x09\0\x10" in copy(original, format=target).data for target in ("avif", "heic"))
    with pytest.raises(ValueError, match="HDR"):
        copy(original, format="jpeg")


@pytest.mark.parametrize(("mode", "target"), [("RGB", "tiff"), ("L", "jpeg"), ("L", "webp")])
def test_a_pngs_gamma_becomes_an_equal_profile(mode, target, copy, small):
    linear, usual = (png_with(small.convert(mode), chunk(b"gAMA", gamma.to_bytes(4))) for gamma in (100_000, 45455))
    converted = copy(linear, format=target).data
    np.testing.assert_allclose(shown(converted, (64,) * len(opened(converted).mode)), from_light(64 / 255), atol=1.5)
    assert not opened(copy(usual, format=target).data).info.get("icc_profile")


def test_a_heic_with_a_profile_does_not_also_claim_srgb(copy, small):
    assert b"nclx\0\1\0\x0d" not in copy(saved(small, "PNG", icc_profile=PROFILE), format="heic").data


@pytest.mark.parametrize("target", ["jpeg", "tiff", "webp", "avif"])
def test_png_text_moves_into_xmp(target, copy, small):
    texts = chunk(b"tEXt", b"Copyright\0Zo\xeb <&>"), chunk(b"iTXt", "3D prompt\0\0\0\0\0夏".encode())
    own = chunk(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + xmp('other:kept="yes"'))
    found = properties(opened(copy(png_with(small, *texts, own), format=target).data).info["xmp"])
    assert (found["rights"], found["_3D_prompt"], found["kept"]) == ("Zoë <&>", "夏", "yes")


def test_comments_become_png_text(copy, small):
    for original in (saved(small, "JPEG", comment="mine"), animated(small, "GIF", comment="mine")):
        assert opened(copy(original, format="png").data).info["Comment"] == "mine"


def test_extended_xmp_survives_a_trip_through_png(copy, small):
    extension = xmp(f'other:long="{"history " * 12000}"')
    digest = hashlib.md5(extension).hexdigest().upper()
    parts = [
        segment(0xE1, EXTENSION + digest.encode() + struct.pack(">II", len(extension), at) + extension[at:][:60000])
        for at in (60000, 0)
    ]
    packet = xmp(f'other:short="yes" xmpNote:HasExtendedXMP="{digest}"')
    png = copy(saved(small, "JPEG", xmp=packet, extra=b"".join(parts)), format="png").data
    found = properties(opened(png).info["xmp"])
    assert (found["short"], found["long"], "HasExtendedXMP" in found) == ("yes", "history " * 12000, False)

    jpeg = opened(copy(png, format="jpeg").data)
    whole = b"".join(body[len(EXTENSION) + 40 :] for _, body in jpeg.applist if body.startswith(EXTENSION))
    assert properties(whole) == found
    assert properties(jpeg.info["xmp"])["HasExtendedXMP"] == hashlib.md5(whole).hexdigest().upper()


@pytest.mark.parametrize("format", ["JPEG", "WEBP", "AVIF"])
def test_claims_of_a_manifest_and_a_video_go_with_them(format, copy, small):
    items = "".join(
        f'<rdf:li rdf:parseType="Resource"><Container:Item Item:Semantic="{name}"/></rdf:li>'
        for name in ("Primary", "GainMap", "MotionPhoto")
    )
    packet = xmp(
        'dcterms:provenance="self#jumbf=/c2pa/urn:uuid:1" GCamera:MotionPhoto="1" other:kept="yes"',
        f"<GCamera:MicroVideoOffset>88</GCamera:MicroVideoOffset>"
        f"<Container:Directory><rdf:Seq>{items}</rdf:Seq></Container:Directory>",
    )
    marked = copy(saved(small, format, xmp=packet) + VIDEO, drop_extras=True)
    found = properties(opened(marked.data).info["xmp"])
    assert not found.keys() & {"provenance", "MotionPhoto", "MicroVideoOffset"}
    assert (found["kept"], found["Semantic"], "C2PA" in marked.notes[0]) == ("yes", "GainMap", True)


def test_a_provenance_that_is_no_manifest_stays(copy, small):
    packet = xmp('dcterms:provenance="Gift of the artist"')
    assert opened(copy(saved(small, "JPEG", xmp=packet)).data).info["xmp"] == packet


def entries(*fields):
    return struct.pack("<H", len(fields)) + b"".join(struct.pack("<HHI4s", *each) for each in fields) + bytes(4)


# An orientation, and EXIF tags whose types cannot be guessed from their values: signed, long, and undefined.
TYPED = (0x9204, 10, 1, struct.pack("<I", 92)), (0x927C, 7, 8, struct.pack("<I", 100)), (0xA002, 4, 1, b"\7")
TYPED += ((0xA300, 7, 1, b"\3"),)
EXIF = b"II*\0\x08\0\0\0" + entries((274, 3, 1, b"\6"), (0x8769, 4, 1, b"\x26")) + entries(*TYPED)
EXIF += struct.pack("<ii", 0, 3) + b"MakerOwn"


def exif_entries(data):
    at = tifffile.TiffFile(io.BytesIO(data)).pages[0].tags[0x8769].valueoffset
    return [struct.unpack_from("<HHI4s", data, at + 2 + 12 * index) for index in range(data[at])]


def test_a_tiffs_exif_keeps_its_types_and_its_maker_note_its_place(copy, small):
    converted = copy(saved(small, "JPEG", exif=b"Exif\0\0" + EXIF), format="tiff").data
    for data in (converted, copy(converted).data):
        assert [entry[:3] for entry in exif_entries(data)] == [entry[:3] for entry in TYPED]
        assert (exif_entries(data)[1][3], data[100:108]) == (TYPED[1][3], b"MakerOwn")


def test_an_avif_gets_exif_byte_for_byte_and_is_turned(copy, small):
    converted = copy(saved(small, "JPEG", exif=b"Exif\0\0" + EXIF), format="avif").data
    for data in (converted, copy(converted).data):
        assert EXIF in data and b"irot" in data
        assert opened(data).getexif()[274] == 6


@pytest.mark.parametrize("target", ["webp", "heic"])
def test_a_conversion_is_upright_where_viewers_pass_over_exif(target, copy, small):
    original = saved(small, "JPEG", quality=95, exif=b"Exif\0\0" + EXIF)
    converted = copy(original, format=target).data
    result = pillow_heif.open_heif(io.BytesIO(converted)) if target == "heic" else opened(converted)
    assert cv2.PSNR(np.asarray(result), np.asarray(ImageOps.exif_transpose(opened(original)))) > 30


def test_pages_do_not_become_an_animation(copy, small):
    with pytest.raises(ValueError, match="pages"):
        copy(animated(small, "TIFF"), format="png")
