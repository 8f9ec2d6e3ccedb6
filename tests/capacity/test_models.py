import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest
import tensorflow_datasets as tfds
from PIL import Image

from capacity_jax import Classifier, Data, ResNet50, SmallResNet, load_data, load_model, save_model
from capacity_jax.attacks.permutation import permuted
from capacity_jax.models import data as data_module
from capacity_jax.models.training import train_classifier
from capacity_jax.models.wiring import trace_wiring
from capacity_jax.settings import TrainingSettings
from watermark_common.training import checkpoints


class Assorted(nn.Module):
    """Operations that tie neurons together in less usual ways."""

    @nn.compact
    def __call__(self, x):
        x = nn.max_pool(nn.gelu(nn.Conv(8, (3, 3))(x)), (2, 2), (2, 2))
        x = nn.GroupNorm(2)(nn.Conv(8, (3, 3))(x))
        x = jnp.concatenate([nn.Conv(8, (3, 3), feature_group_count=8)(x), nn.Conv(4, (1, 1))(x)], -1)
        x = nn.LayerNorm()(nn.Dense(12)(x.reshape(len(x), 16, -1)))
        x += nn.MultiHeadDotProductAttention(2)(x)
        x = nn.Dense(6)(x) * np.arange(6)
        return nn.log_softmax(nn.Dense(3)(nn.tanh(nn.Dense(7)(x.reshape(len(x), -1)))))


def test_reordering_the_traced_groups_changes_weights_and_no_output(digits, resnet):
    inputs, rng = digits.inputs[:16], np.random.default_rng(0)
    shapes = jax.eval_shape(Assorted().init, jax.random.key(0), inputs / 255)
    assorted = Classifier(
        Assorted().apply, jax.tree.map(lambda leaf: rng.normal(0, 0.3, leaf.shape).astype("f"), shapes)
    )
    for model, groups in ((resnet, 2), (assorted, 6)):
        wiring = trace_wiring(model, inputs)
        shuffled = permuted(model, wiring, rng)
        assert len(wiring.groups) == groups
        assert shuffled.fingerprint() != model.fingerprint()
        np.testing.assert_allclose(shuffled.logits(inputs), model.logits(inputs), atol=1e-4)


def test_resnet_50_has_its_published_size_and_a_group_for_each_stage_and_branch():
    inputs = np.zeros((2, 32, 32, 3), np.float32)
    shapes = jax.eval_shape(ResNet50().init, jax.random.key(0), inputs)
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes["params"])) == 23_520_842
    assert len(trace_wiring(Classifier(ResNet50().apply, shapes), inputs).groups) == 1 + 4 + 2 * 16


def test_training_resumes_where_it_stopped(digits, tmp_path, monkeypatch):
    network, settings = SmallResNet(widths=(4,)), TrainingSettings(epochs=3, shift=1)
    whole, save = train_classifier(network, digits, settings), checkpoints.save
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(checkpoints, "save", lambda *arguments, **trees: save(*arguments, **trees) or 1 / 0)
        train_classifier(network, digits, settings, tmp_path)
    assert train_classifier(network, digits, settings, tmp_path).fingerprint() == whole.fingerprint()


def test_training_in_bfloat16_learns_as_well(digits, test_digits, resnet):
    settings = TrainingSettings(batch_size=64, shift=0, mirror=False, bfloat16=True)
    model = train_classifier(SmallResNet(widths=(32, 64)), digits, settings)
    assert model.fingerprint() != resnet.fingerprint()
    assert np.mean(model.predict(test_digits.inputs) == test_digits.labels) > 0.96


def test_a_module_that_trains_by_default_runs_in_inference_mode(digits, tmp_path):
    class Network(nn.Module):
        @nn.compact
        def __call__(self, images, train=True):
            return nn.Dropout(0.5, deterministic=not train)(nn.Dense(10)(images.reshape(len(images), -1)))

    variables = Network().init(jax.random.key(0), digits.sample / 255, train=False)
    save_model(Classifier.of_weights(variables), tmp_path / "saved")
    expected = Network().apply(variables, digits.sample / 255, train=False)
    np.testing.assert_allclose(load_model(tmp_path / "saved", Network()).logits(digits.sample), expected, atol=1e-5)


def test_checkpoints_load_however_orbax_saved_them(resnet, digits, tmp_path):
    state = resnet.params | {"step": 7, "opt_state": [{"mu": resnet.params["params"]}]}
    with ocp.CheckpointManager(tmp_path / "managed") as manager:
        manager.save(2, args=ocp.args.StandardSave(jax.tree.map(lambda leaf: 0 * leaf, state)))
        manager.save(10, args=ocp.args.StandardSave(state))
    save_model(resnet, tmp_path / "plain")
    for folder in ("managed", "managed/10", "plain"):
        loaded = load_model(tmp_path / folder, SmallResNet(widths=(32, 64)))
        np.testing.assert_allclose(loaded.logits(digits.inputs[:8]), resnet.logits(digits.inputs[:8]), atol=1e-5)
    assert not any(str(tmp_path).encode() in file.read_bytes() for file in (tmp_path / "plain").rglob("*.txt"))
    with pytest.raises(FileExistsError):
        save_model(resnet, tmp_path / "plain")


@pytest.fixture
def class_folders(digits, tmp_path):
    for index in range(30):
        (folder := tmp_path / "digits" / "abcdefghij"[digits.labels[index]]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(digits.inputs[index, ..., 0]).save(folder / f"{index}.png")
    return tmp_path / "digits"


def examples(data):
    rows = np.arange(len(data))
    return {
        picture.tobytes(): data.class_names[label]
        for picture, label in zip(data.inputs[rows], data.labels, strict=True)
    }


def test_folders_tfds_and_arrays_give_the_same_examples(class_folders, digits, tmp_path, monkeypatch):
    class Digits(tfds.core.GeneratorBasedBuilder):
        VERSION = "1.0.0"

        def _info(self):
            features = {
                "image": tfds.features.Image(shape=(8, 8, 1)),
                "label": tfds.features.ClassLabel(names="abcdefghij"),
            }
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            return (
                (path.name, {"image": str(path), "label": path.parent.name}) for path in class_folders.rglob("*.png")
            )

    builder = Digits(data_dir=tmp_path, file_format="array_record")
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    expected = examples(Data(digits.inputs[:30], digits.labels[:30], tuple("abcdefghij")))
    assert examples(load_data(class_folders)) == examples(load_data(f"tfds:{builder.data_dir}")) == expected
    np.savez(tmp_path / "digits.npz", inputs=digits.inputs, labels=digits.labels[:, None].astype(float))
    assert load_data(tmp_path / "digits.npz").labels.tolist() == digits.labels.tolist()
    assert load_data(class_folders, image_size=12).inputs.shape == (30, 12, 12, 1)

    monkeypatch.setattr(data_module, "_MOST_BYTES_IN_MEMORY", 100)
    unread = load_data(class_folders).take(np.arange(30)[::-1])
    assert not isinstance(unread.inputs, np.ndarray)
    assert examples(unread) == expected


@pytest.mark.parametrize(
    ("inputs", "labels", "message"),
    [
        (np.zeros((3, 4, 4), int), None, "uint8 or floats"),
        (np.full((3, 4), np.nan), None, "NaN"),
        (np.zeros((3, 4)), np.eye(3), "3 class numbers"),
        (np.zeros((3, 4)), [0, -1, 2], "3 class numbers"),
    ],
)
def test_bad_arrays_are_refused(inputs, labels, message):
    with pytest.raises(ValueError, match=message):
        Data(inputs, labels)
