"""A HEIC's further views are marked, and its gain and depth maps are kept. libheif reads what we write."""

import io
import struct

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image

from hiwl_jax.formats.heif.boxes import Container

from .builders import box, clear, opened, saved_heic, xmp

GAIN_MAP, DEPTH_MAP = b"urn:com:apple:photo:2020:aux:hdrgainmap", b"urn:mpeg:hevc:2015:auxid:2"
ALPHA, LINEAR_PREVIEW = b"urn:mpeg:hevc:2015:auxid:1", b"tag:apple.com,2023:photo:aux:linearthumbnail"
TURN, MIRROR = (lambda quarters: box(b"irot", bytes([quarters]))), (lambda axis: box(b"imir", bytes([axis])))
RAMP = Image.linear_gradient("L").resize((96, 80))


def size_box(size):
    return box(b"ispe", struct.pack(">4xII", *size))


def crop_box(width, height, across, down):
    return box(b"clap", struct.pack(">4IiIiI", width, 1, height, 1, across, 1, down, 1))


class Heic:
    """Puts a file together as a phone does."""

    def __init__(self):
        self.items, self.references = [], []

    def add(self, kind, content, *properties, hidden=False, **references):
        self.items.append((kind, content, properties, hidden))
        self.references += [(name.encode(), len(self.items), targets) for name, targets in references.items()]
        return len(self.items)

    def image(self, image, *properties, **options):
        coded = Container(saved_heic(image))
        configuration = coded.whole(coded.properties(coded.primary, b"hvcC")[0])
        content = coded.content(coded.primary)
        return self.add(b"hvc1", content, configuration, size_box(image.size), *properties, **options)

    def grid(self, image, *properties, side=128):
        corners = [(left, top) for top in range(0, image.height, side) for left in range(0, image.width, side)]
        tiles = [self.image(image.crop((*at, at[0] + side, at[1] + side)), hidden=True) for at in corners]
        layout = struct.pack(">2xBBHH", corners[-1][1] // side, corners[-1][0] // side, *image.size)
        return self.add(b"grid", layout, size_box(image.size), *properties, dimg=tiles)

    def auxiliary(self, image, label, view, *properties):
        return self.image(image, box(b"auxC", bytes(4) + label + b"\0"), *properties, hidden=True, auxl=[view])

    def file(self, primary, groups=b""):
        entries = references = pool = links = places = b""
        at, count = 32, 0
        for number, (kind, content, properties, hidden) in enumerate(self.items, 1):
            entries += box(b"infe", struct.pack(">B2xBH2x", 2, hidden, number) + kind + b"\0")
            numbers = [count + 1 + index | 128 * (each[4:8] != b"ispe") for index, each in enumerate(properties)]
            links += struct.pack(">HB", number, len(numbers)) + bytes(numbers)
            places += struct.pack(">H2xHII", number, 1, at, len(content))
            pool, at, count = pool + b"".join(properties), at + len(content), count + len(properties)
        for kind, source, targets in self.references:
            references += box(kind, struct.pack(f">{2 + len(targets)}H", source, len(targets), *targets))
        meta = [
            box(b"hdlr", bytes(8) + b"pict" + bytes(13)),
            box(b"pitm", struct.pack(">4xH", primary)),
            box(b"iinf", struct.pack(">4xH", len(self.items)) + entries),
            box(b"iref", bytes(4) + references),
            box(b"iprp", box(b"ipco", pool) + box(b"ipma", struct.pack(">4xI", len(self.items)) + links)),
            box(b"iloc", struct.pack(">4xBxH", 0x44, len(self.items)) + places),
            groups and box(b"grpl", groups),
        ]
        contents = box(b"mdat", b"".join(content for _, content, _, _ in self.items))
        return box(b"ftyp", b"heic\0\0\0\0mif1heic") + contents + box(b"meta", bytes(4) + b"".join(meta))


def read(data):
    return pillow_heif.open_heif(io.BytesIO(data))


def maps_of(file):
    (gain,), (depth,) = file.info["aux"][GAIN_MAP.decode()], file.info["depth_images"]
    return np.asarray(file.get_aux_image(gain)), np.asarray(depth)


@pytest.mark.parametrize(
    "steps",
    [[], [TURN(3)], [TURN(1), MIRROR(0)], [MIRROR(1), TURN(2)], [crop_box(160, 132, -10, 6), TURN(1)]],
    ids=["upright", "turned", "turned and flipped", "mirrored and turned", "cropped and turned"],
)
def test_maps_are_kept_and_still_line_up(steps, copy, small):
    heic, turns = Heic(), [step for step in steps if b"clap" not in step]
    picture = heic.grid(small, *steps)
    heic.auxiliary(RAMP, GAIN_MAP, picture, *turns)
    heic.auxiliary(RAMP.rotate(180), DEPTH_MAP, picture, *turns)
    marked = copy(original := heic.file(picture))
    before, after = read(original), read(marked.data)
    assert marked.notes == () and 30 < cv2.PSNR(np.asarray(before), np.asarray(after)) < 45
    np.testing.assert_equal(maps_of(after), maps_of(before))
    assert not any(content in marked.data for _, content, _, _ in heic.items[:4])


def test_each_view_is_marked_and_no_preview_stays(marker, image):
    heic = Heic()
    left, right = heic.grid(image, side=256), heic.image(image.transpose(Image.Transpose.FLIP_TOP_BOTTOM))
    gain = heic.image(RAMP.convert("RGB"))
    joint = heic.add(b"tmap", bytes(62), size_box(image.size), dimg=[left, gain])
    previews = heic.image(image.resize((80, 64)), thmb=[left]), heic.auxiliary(image.reduce(2), LINEAR_PREVIEW, left)
    heic.add(
        b"mime\0application/rdf+xml", xmp('other:side="right"', "<xmp:Thumbnails>old</xmp:Thumbnails>"), cdsc=[right]
    )
    heic.add(b"uri \0styles", styles := bytes(range(256)) * 20, cdsc=[left])
    groups = b"".join(
        box(kind, struct.pack(">4x4I", number, 2, *pair))
        for number, kind, pair in [(90, b"ster", (left, right)), (91, b"altr", (joint, left))]
    )
    marked = marker.embed_file(heic.file(left, groups), "both")
    assert marked.notes == ("its unmarked preview was removed",) and len(marked.serials) == 2
    left_view, right_view, *_ = read(marked.data)
    assert [marker.read(np.asarray(view)).payload for view in (left_view, right_view)] == ["both", "both"]
    assert b'side="right"' in right_view.info["xmp"] and b"Thumbnails" not in marked.data
    assert all(part in marked.data for part in (groups, styles, heic.items[gain - 1][1], b"tmap"))
    assert not any(heic.items[item - 1][1] in marked.data for item in previews)


def test_alpha_stays_as_it_was_beside_a_map(copy, small):
    heic = Heic()
    picture = heic.image(small)
    heic.auxiliary(clear(small).getchannel("A"), ALPHA, picture)
    heic.auxiliary(RAMP, GAIN_MAP, picture)
    before, after = (np.asarray(read(each)) for each in (heic.file(picture), copy(heic.file(picture)).data))
    np.testing.assert_array_equal(after[..., 3], before[..., 3])


def test_an_odd_size_and_ten_bits_are_kept(copy, small):
    deep = pillow_heif.from_bytes("RGB;16", (191, 159), (np.asarray(small)[:159, :191] * np.uint16(257)).tobytes())[0]
    original = saved_heic(small.convert("L"), append_images=[deep])
    before, after = read(original), read(copy(original).data)
    for old, new in zip(before, after, strict=True):
        assert (new.size, new.mode, new.info["bit_depth"]) == (old.size, old.mode, old.info["bit_depth"])
        assert 30 < cv2.PSNR(np.asarray(old), np.asarray(new)) < 50


def test_what_may_show_the_picture_and_cannot_be_marked_needs_consent(copy, small):
    heic = Heic()
    picture = heic.image(small)
    heic.auxiliary(RAMP, GAIN_MAP, picture)
    others = heic.auxiliary(small.rotate(180), b"urn:unknown", picture), heic.image(small.reduce(2))
    with pytest.raises(ValueError, match=r"further images.*--drop-extras"):
        copy(heic.file(picture))
    marked = copy(heic.file(picture), drop_extras=True).data
    assert GAIN_MAP in marked and not any(heic.items[item - 1][1] in marked for item in others)


def test_converting_needs_consent_to_lose_the_maps(copy, small):
    heic = Heic()
    picture, _ = heic.image(small, TURN(1)), heic.image(small)
    heic.auxiliary(RAMP, GAIN_MAP, picture)
    with pytest.raises(ValueError, match="gain maps and further images"):
        copy(heic.file(picture), format="png")
    converted = opened(copy(heic.file(picture), format="png", drop_extras=True).data)
    assert (converted.size, converted.is_animated) == ((160, 192), False)
