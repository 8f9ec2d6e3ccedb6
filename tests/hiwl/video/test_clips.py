import copy
import io
import re

import av
import numpy as np
import pytest
from PIL import Image
from skimage import data
from skimage.metrics import peak_signal_noise_ratio

import hiwl_jax
from hiwl_jax.video import guard


def packets(clip, kind):
    with av.open(io.BytesIO(clip)) as container:
        return [(each.pts * each.time_base, bytes(each)) for each in container.demux(**{kind: 0}) if each.size]


def test_a_copy_keeps_its_sound_timing_and_metadata(clip, marked_clip):
    assert packets(marked_clip, "audio") == packets(clip, "audio")
    assert sorted(time for time, _ in packets(marked_clip, "video")) == sorted(x for x, _ in packets(clip, "video"))
    with av.open(io.BytesIO(marked_clip)) as container:
        assert (container.metadata["title"], container.streams.video[0].name) == ("A cup", "h264")
    assert len(marked_clip) < 1.25 * len(clip)


def test_the_mark_is_faint_and_moves_with_the_scene(marker, pan, encoded, decoded):
    original = encoded(pan, "matroska", "ffv1")
    before, after = np.array(decoded(original)), np.array(decoded(marker.embed(original, "x", verify=False)))
    assert min(map(peak_signal_noise_ratio, before, after, strict=False)) >= 45
    residual = (after - before.astype(float)).mean(-1)

    def likeness(move):
        return np.corrcoef(residual[0, :, move : move + 400].ravel(), residual[10, :, :400].ravel())[0, 1]

    assert likeness(20) > 0.7 and likeness(0) < 0.3


def test_it_reads_after_a_crop_and_another_encoding(marker, marked_clip, encoded, decoded):
    reading = marker.read(encoded([each[30:330, 40:480] for each in decoded(marked_clip)[6:]], crf=26))
    assert (reading.payload, reading.bound) == ("studio b", True)


def test_an_unmarked_clip_and_another_key_give_nothing(marker, clip, marked_clip):
    assert marker.read_all(clip) == [] and not marker.read(marked_clip, keys=[b"another key"])


def test_a_compilation_names_each_leak_with_its_times(marker, marked_clip, encoded, decoded):
    other = marker.embed(encoded([data.astronaut()[:360]] * 24), "studio c")
    readings = marker.read_all(encoded([*decoded(marked_clip), *decoded(other)]))
    assert [each.payload for each in readings] == ["studio b", "studio c"]
    np.testing.assert_allclose([each.times for each in readings], [[(0, 2)], [(2, 4)]], atol=0.5)


def test_a_mark_moved_to_another_clip_names_nobody(marker, clip, marked_clip, encoded, decoded):
    ghosts = np.array(decoded(marked_clip), int) - decoded(clip)
    readings = marker.read_all(encoded(np.clip(data.astronaut()[:360] + ghosts, 0, 255).astype(np.uint8), crf=10))
    assert [(each.copied, each.payload) for each in readings] == [(True, None)]


def test_a_marked_clip_is_not_marked_again(marker, marked_clip):
    with pytest.raises(hiwl_jax.AlreadyMarkedError, match="studio b"):
        marker.embed(marked_clip, "studio c")


def test_a_clip_is_searched_for_a_mark_once_until_its_file_changes(clip, marked_clip, marker, tmp_path, monkeypatch):
    searches, search = [], guard.refuse_marked
    monkeypatch.setattr(guard, "refuse_marked", lambda *arguments: searches.append(search(*arguments)))
    marker, path = copy.copy(marker), tmp_path / "film.mp4"  # A copy remembers nothing.
    path.write_bytes(clip)
    assert [marker.fresh_payload(path), marker.fresh_payload(clip), len(searches)] == [None, None, 1]
    path.write_bytes(marked_clip)
    assert [marker.fresh_payload(path), marker.fresh_payload(path)] == ["studio b"] * 2


def test_a_marked_shot_in_the_middle_of_a_clip_is_not_marked_again(marker, pan, marked_clip, encoded, decoded):
    # The only keyframes that are checked lie at the start, the middle and the end.
    plain = [np.full_like(pan[0], 90)] * 100
    cuts = [frame for level in (20, 200, 60, 240) for frame in [np.full_like(pan[0], level)] * 30]
    with pytest.raises(hiwl_jax.AlreadyMarkedError, match="studio b"):
        marker.embed(encoded([*plain, *decoded(marked_clip), *cuts]), "studio c")


def test_a_still_is_traced_against_the_clip(marker, clip, marked_clip, decoded):
    still = decoded(marked_clip)[13][40:, 60:]
    assert [each.payload for each in marker.trace(still, clip, ["studio a", "studio b"])] == ["studio b"]
    assert marker.trace(decoded(clip)[13], clip, ["studio a", "studio b"]) == []


def test_a_truncated_clip_leaves_no_file(marker, pan, encoded, tmp_path):
    whole = encoded(pan, "matroska")
    with pytest.raises(ValueError, match="truncated or damaged"):
        marker.embed_clip(whole[: len(whole) * 9 // 10], tmp_path / "copy.mkv", "x")
    assert not list(tmp_path.iterdir())


def test_a_motion_photo_is_marked_whole(marker, photo, clip):
    packet = (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<rdf:Description xmlns:GCamera="http://ns.google.com/photos/1.0/camera/" GCamera:MicroVideo="1" '
        f'GCamera:MicroVideoOffset="{len(clip)}"/></rdf:RDF></x:xmpmeta>'
    )
    Image.fromarray(photo).save(still := io.BytesIO(), "JPEG", quality=90, xmp=packet.encode())
    marked = marker.embed(still.getvalue() + clip, "both")
    offset = int(re.search(rb'MicroVideoOffset="(\d+)"', Image.open(io.BytesIO(marked)).info["xmp"])[1])
    assert marker.read(marked).payload == marker.read(marked[-offset:]).payload == "both"
