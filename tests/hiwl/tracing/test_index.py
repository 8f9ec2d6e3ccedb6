"""Finding a suspect's original, and keeping the index true to the folder."""

import os

import cv2
import numpy as np
import pytest
from PIL import Image
from skimage import data

from hiwl_jax.files.originals import load_originals
from hiwl_jax.tracing.fingerprint import fingerprints
from hiwl_jax.tracing.index import Index, indexed_features


@pytest.fixture(scope="module")
def index(photo):
    pictures = [data.astronaut(), data.chelsea(), photo, data.rocket(), np.full((200, 200, 3), 90, np.uint8)]
    return Index([indexed_features(each) for each in pictures], np.array([fingerprints(each)[0] for each in pictures]))


def in_a_page(photo):
    page = np.full((1500, 1200, 3), 245, np.uint8)
    page[900:1100, 100:400] = cv2.resize(photo, (300, 200), interpolation=cv2.INTER_AREA)
    return page


@pytest.mark.parametrize(
    ("edit", "top_left"),
    [
        (lambda photo: photo[250:383, 380:580], (-380, -250)),
        (lambda photo: photo[50:350, 100:500][:, ::-1], (500, -50)),
        (lambda photo: 255 - photo[50:350, 100:500], (-100, -50)),
        (lambda photo: 255 - photo[50:350, 100:500][::-1], (-100, 350)),
        (in_a_page, (100, 900)),
    ],
)
def test_an_edited_picture_finds_only_its_original_and_where_it_lies(index, photo, edit, top_left):
    found = [each for each in index.search(np.ascontiguousarray(edit(photo))) if each.sure]
    assert {each.number for each in found} == {2}
    np.testing.assert_allclose(found[0].corners[0], top_left, atol=25)


def test_a_crop_with_too_few_features_to_check_still_gets_the_right_guess(index, photo):
    assert index.search(photo[100:233, 200:400].copy())[0].number == 2


def test_another_picture_is_not_taken_for_an_original(index):
    assert not any(each.sure for each in index.search(np.dstack([data.camera()] * 3)))


@pytest.fixture
def load(tmp_path, crops, key):
    """Loads a folder of three pictures. Gives each file's serial, and the names of the files that had to be read."""
    (tmp_path / "photos").mkdir()
    for number in range(3):
        Image.fromarray(crops[number]).save(tmp_path / f"photos/{number}.bmp")

    def run(interrupt_after=None):
        read = []

        def each_in_turn(work, paths):
            for path in paths:
                if len(read) == interrupt_after:
                    raise KeyboardInterrupt
                read.append(path.stem)
                yield path, work(path)

        pages = load_originals([tmp_path / "photos"], key, tmp_path / "cache", each_in_turn).pages
        return {page.path.stem: page.serial for page in pages}, read

    return run


def test_changed_added_and_removed_files_are_noticed(load, tmp_path, crops, marker):
    serials, _ = load()
    assert load() == (serials, [])
    status = (changed := tmp_path / "photos/0.bmp").stat()
    Image.fromarray(crops[4]).save(changed)
    os.utime(changed, ns=(status.st_atime_ns, status.st_mtime_ns))  # Its size and date are as before.
    Image.fromarray(crops[3]).save(tmp_path / "photos/3.bmp")
    (tmp_path / "photos/1.bmp").unlink()
    expected = {name: marker.serials(crops[number])[0] for name, number in (("0", 4), ("2", 2), ("3", 3))}
    assert load() == (expected, ["0", "3"])


def test_an_interrupted_index_is_finished_and_a_damaged_one_rebuilt(load, tmp_path, key):
    with pytest.raises(KeyboardInterrupt):
        load(interrupt_after=2)
    serials, read = load()
    assert read == ["2"]
    (cache,) = (tmp_path / "cache").iterdir()
    whole = cache.read_bytes()
    assert key not in whole and not cache.stat().st_mode & 0o077
    for damaged in (b"", whole[:-9], whole[:1000] + bytes(8) + whole[1008:], whole[:70] + b"(((" + whole[73:]):
        cache.write_bytes(damaged)
        assert load() == (serials, ["0", "1", "2"])
