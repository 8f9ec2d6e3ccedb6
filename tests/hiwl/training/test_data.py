import dataclasses

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

from hiwl_jax.training import PRESETS, open_source
from hiwl_jax.training.data import Source, load_batch, prefetch
from hiwl_jax.training.resident import cut_windows, load_resident, locate_batch
from watermark_common.io.images import list_images, read_image
from watermark_common.threads import count_cores

CONFIG = dataclasses.replace(PRESETS["smoke"].training, restyled_share=0.0)


def test_an_epoch_visits_each_picture_once_and_small_ones_are_enlarged():
    source = Source(12, lambda index: np.full((20 + 4 * index, 50, 3), index, np.uint8))
    crops = np.concatenate([load_batch(source, PRESETS["smoke"].network, CONFIG, step)[0] for step in range(6)])
    assert crops.shape == (24, 32, 32, 3)
    first, second = crops[:, 0, 0, 0].reshape(2, 12).tolist()
    assert sorted(first) == sorted(second) == list(range(12))
    assert first != second


def test_crops_cut_on_the_device_are_those_that_the_host_would_cut():
    rng, network = np.random.default_rng(0), PRESETS["smoke"].network
    pictures = [rng.integers(256, size=(20 + 9 * index, 90 - 7 * index, 3), dtype=np.uint8) for index in range(7)]
    source = Source(len(pictures), pictures.__getitem__)
    resident = load_resident(source, network, CONFIG)
    for step in range(4):
        on_device = cut_windows(resident.pixels, locate_batch(resident, network, CONFIG, step), network.image_size)
        np.testing.assert_array_equal(on_device, load_batch(source, network, CONFIG, step)[0])


def test_a_data_set_that_is_too_large_stays_on_the_host_after_a_few_pictures_are_read():
    read, picture = [], np.zeros((1000, 1000, 3), np.uint8)
    source, config = (
        Source(5000, lambda index: read.append(index) or picture),
        dataclasses.replace(CONFIG, stage2_steps=9999),
    )
    assert load_resident(source, PRESETS["smoke"].network, config) is None
    assert len(read) < 20


def test_prefetching_keeps_order_and_stays_only_a_little_ahead():
    loaded = []
    batches = prefetch(lambda step: loaded.append(step) or step, range(5, 10**9))
    assert [next(batches) for _ in range(3)] == [5, 6, 7]
    batches.close()
    assert len(loaded) <= 3 + 2 * count_cores()


def test_a_prepared_tfds_data_set_is_read_without_tensorflow(photo_folder, crops, tmp_path):
    class Photos(tfds.core.GeneratorBasedBuilder):
        VERSION = "1.0.0"

        def _info(self):
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict({"image": tfds.features.Image()})
            )

        def _split_generators(self, manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            return ((path.name, {"image": str(path)}) for path in list_images(photo_folder))

    builder = Photos(data_dir=tmp_path, file_format="array_record")
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    source = open_source(f"tfds:{builder.data_dir}:train")
    assert {source.read(index).tobytes() for index in range(source.count)} == {crop.tobytes() for crop in crops}


def test_files_are_read_as_a_viewer_shows_them(crops, tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(np.rot90(crops[0])).save(tmp_path / "写真.PNG", exif=turned)
    Image.fromarray(crops[0, ..., 0].astype(np.uint16) * 257).save(tmp_path / "deep.png")
    Image.new("RGBA", (4, 4), (0, 0, 0, 0)).save(tmp_path / "clear.png")
    (tmp_path / "._clear.png").write_bytes(b"resource fork")
    (tmp_path / "notes.txt").write_text("not a picture")
    clear, deep, upright = map(read_image, list_images(tmp_path))
    assert (clear == 255).all()
    assert (deep == crops[0, ..., :1]).all()
    assert (upright == crops[0]).all()


def test_a_broken_file_is_named(photo_folder, tmp_path):
    (tmp_path / "cut.png").write_bytes((photo_folder / "0.png").read_bytes()[:500])
    with pytest.raises(ValueError, match=r"cut\.png"):
        read_image(tmp_path / "cut.png")


def test_linked_folders_are_followed_once(photo_folder, tmp_path):
    (tmp_path / "linked").symlink_to(photo_folder)
    (tmp_path / "loop").symlink_to(tmp_path)
    assert list_images(tmp_path) == [tmp_path / f"linked/{index}.png" for index in range(8)]
