"""The pictures in `format_2` stand for those that users have stored. Never make them again to pass a test."""

import uuid
from pathlib import Path

import pytest

import hiwl_jax

STORED = Path(__file__).parent / "format_2/pictures"
IDENTIFIER = uuid.UUID("0f8fad5b-d9cb-469f-a165-70867728950e")


@pytest.mark.parametrize(
    ("name", "keyed", "payload", "bound"),
    [("keyed_uuid.jpg", True, IDENTIFIER, True), ("public_flat.png", False, "© Zoë 2027", False)],
)
def test_marked_pictures_read(name, keyed, payload, bound):
    marker = hiwl_jax.Watermarker(hiwl_jax.load_key(STORED / "owner.key") if keyed else None)
    reading = marker.read((STORED / name).read_bytes())
    assert (reading.payload, reading.format, reading.bound) == (payload, 2, bound)


def test_a_stored_copy_is_traced_to_its_stored_original():
    marker = hiwl_jax.Watermarker(hiwl_jax.load_key(STORED / "owner.key"))
    copy, original = ((STORED / name).read_bytes() for name in ("keyed_uuid.jpg", "original.jpg"))
    assert marker.serials(original) == [marker.read(copy).serial]
    (match,) = marker.trace(copy, original, ["someone else", IDENTIFIER])
    assert (match.payload, match.log10_p_value < -200) == (IDENTIFIER, True)


def test_a_stored_clip_reads_and_is_traced():
    marker = hiwl_jax.Watermarker(hiwl_jax.load_key(STORED / "owner.key"))
    copy, original = (STORED.parent / "clips" / name for name in ("keyed_uuid.mp4", "original.mp4"))
    reading = marker.read(copy)
    assert (reading.payload, reading.bound, [reading.serial]) == (IDENTIFIER, True, marker.serials(original))
    assert [match.payload for match in marker.trace(copy, original, ["someone else", IDENTIFIER])] == [IDENTIFIER]
