"""Examples for a classifier, from arrays, class folders or TFDS."""

import dataclasses
import functools
import hashlib
import math
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from PIL import Image, ImageOps

from capacity_jax.models.classifier import Classifier, batch_size_for
from watermark_common.io.files import local_path
from watermark_common.io.images import list_images, read_image
from watermark_common.threads import lazy_map
from watermark_common.training.datasets import open_tfds

_MOST_BYTES_IN_MEMORY = 1 << 30
_PICTURES_PROBED = 32


@dataclasses.dataclass(frozen=True)
class _Unread:
    """Stands in for an array too large to hold, and reads the rows that are asked for."""

    read: Callable[[int], np.ndarray]
    shape: tuple[int, ...]
    dtype = np.dtype(np.uint8)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.stack([self.read(int(row)) for row in rows])


def _rows(read: Callable[[int], np.ndarray], shape: tuple[int, ...]) -> Any:
    unread = _Unread(read, shape)
    return unread[np.arange(shape[0])] if math.prod(shape) <= _MOST_BYTES_IN_MEMORY else unread


@jax.jit
def _take(array: jax.Array, rows: jax.Array) -> jax.Array:
    return array[rows]


@jax.jit
def _classes(model: Classifier, inputs: jax.Array) -> jax.Array:
    return model(inputs).argmax(-1)


@dataclasses.dataclass(frozen=True)
class Data:
    """`inputs` (N, ...) are uint8 pictures, which reach the model as floats in [0, 1], floats, which go as they are,
    or rows of token numbers.

    Marking needs no `labels`; measuring accuracy does. With `class_names`, a suspect's labels may be given by name.
    `numbered_folders` are the sorted names of class folders that gave their own numbers as labels.

    >>> data = Data(np.zeros((3, 8, 8, 1), np.uint8), labels=[0, 2, 1])
    >>> len(data), data.count_classes()
    (3, 3)
    """

    inputs: Any
    labels: Any = None
    class_names: tuple[str, ...] = ()
    numbered_folders: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.inputs, _Unread):
            inputs = np.asarray(self.inputs)
            if inputs.ndim == 2 and inputs.dtype.kind in "iu" and inputs.dtype != np.uint8:
                inputs = inputs.astype(np.int32, copy=False)
            elif inputs.dtype != np.uint8 and inputs.dtype.kind != "f":
                raise ValueError(
                    f"The inputs are {inputs.dtype} {inputs.shape}; expected uint8 or floats, or tokens as (N, length)."
                )
            if inputs.ndim < 2 or not inputs.size:
                raise ValueError(f"The inputs have shape {inputs.shape}; expected one or more examples, as (N, ...).")
            if inputs.dtype.kind == "f" and not np.isfinite(inputs := inputs.astype(np.float32, copy=False)).all():
                raise ValueError("The inputs hold NaN or infinity; expected finite numbers.")
            object.__setattr__(self, "inputs", inputs)
        if self.labels is not None:
            labels = np.asarray(self.labels)
            labels = labels[:, 0] if labels.shape[1:] == (1,) else labels  # As Keras stores them.
            whole = labels.dtype.kind in "iubf" and (labels >= 0).all() and (labels % 1 == 0).all()
            if labels.shape != (len(self),) or not whole:
                raise ValueError(f"The labels are {labels.dtype} {labels.shape}; expected {len(self)} class numbers.")
            object.__setattr__(self, "labels", labels.astype(np.int32))

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def sample(self) -> np.ndarray:
        """A batch of two, for tracing a model."""
        return self.inputs[np.zeros(2, int)]

    @property
    def fits_on_device(self) -> bool:
        return isinstance(self.inputs, np.ndarray) and self.inputs.nbytes <= _MOST_BYTES_IN_MEMORY

    @functools.cached_property
    def _resident(self) -> jax.Array:
        return jax.device_put(self.inputs)

    def batch(self, rows: np.ndarray) -> Any:
        """The inputs of `rows`, for a model. A set that fits is copied to the device once, and picked from there."""
        return _take(self._resident, rows) if self.fits_on_device else self.inputs[rows]

    def take(self, rows: np.ndarray) -> Self:
        if isinstance(source := self.inputs, _Unread):
            inputs = _rows(lambda row: source.read(int(rows[row])), (len(rows), *source.shape[1:]))
        else:
            inputs = source[rows]
        return dataclasses.replace(self, inputs=inputs, labels=None if self.labels is None else self.labels[rows])

    def draw(self, count: int, rng: np.random.Generator) -> Self:
        """Up to `count` examples, chosen at random."""
        return self.take(rng.permutation(len(self))[:count])

    def require_labels(self, classes: float = math.inf) -> np.ndarray:
        if self.labels is None:
            raise ValueError("The data has no labels; expected a folder for each class, or an array of labels.")
        if self.labels.max() >= classes:
            raise ValueError(f"The data has the label {self.labels.max()}, and the model only {classes} classes.")
        if self.class_names and classes not in (math.inf, len(self.class_names)):
            raise ValueError(
                f"The data has {len(self.class_names)} classes, and the model {classes}. Name folders by number."
            )
        return self.labels

    def count_classes(self) -> int:
        return int(self.require_labels().max()) + 1

    def right(self, model: Classifier) -> np.ndarray:
        """Whether the model gives each example its label."""
        labels = self.require_labels(model.count_classes(self.sample))
        model, count = jax.device_put(model), math.ceil(len(self) / batch_size_for(self.inputs.shape[1:]))
        batches = np.resize(np.arange(len(self)), (count, math.ceil(len(self) / count)))
        # With several batches under way a device never waits, and a CPU's cores are busy during the small ops too.
        classes = lazy_map(lambda inputs: np.asarray(_classes(model, inputs)), map(self.batch, batches), threads=2)
        return np.concatenate([each.result() for each in classes])[: len(self)] == labels

    def fingerprint(self) -> str:
        """Tells labelled sets apart without reading all of one."""
        rows = np.linspace(0, len(self) - 1, 64).astype(int)
        return hashlib.sha256(self.inputs[rows].tobytes() + self.require_labels().tobytes()).hexdigest()


def _stack(read: Callable[[int], np.ndarray], count: int, size: int | None) -> Any:
    def read_sized(index: int) -> np.ndarray:
        picture = read(index)
        if size and picture.shape[:2] != (size, size):
            fitted = ImageOps.fit(
                Image.fromarray(picture.squeeze(-1) if picture.shape[-1] == 1 else picture), (size,) * 2
            )
            picture = np.asarray(fitted).reshape(size, size, -1)
        if picture.shape[:2] != (size or first.shape[0], size or first.shape[1]):
            raise ValueError(
                f"The pictures are {first.shape[:2]} and {picture.shape[:2]}; give the model's image size."
            )
        return picture

    first = read(0)
    return _rows(read_sized, (count, *read_sized(0).shape))


def _from_folder(folder: Path, size: int | None, rgb: bool) -> Data:
    paths = list_images(folder)
    probed = (read_image(path) for path in paths[:: max(1, len(paths) // _PICTURES_PROBED)])
    channels = 3 if rgb or any(np.ptp(picture, axis=-1).any() for picture in probed) else 1
    inputs = _stack(lambda index: read_image(paths[index])[..., :channels], len(paths), size)
    if any(path.parent == folder for path in paths):
        return Data(inputs)
    classes = [path.relative_to(folder).parts[0] for path in paths]
    if all(name.isdecimal() for name in classes):
        return Data(inputs, [int(name) for name in classes], numbered_folders=tuple(sorted(set(classes))))
    names, labels = np.unique(classes, return_inverse=True)
    return Data(inputs, labels, tuple(names.tolist()))


def _from_arrays(path: Path) -> Data:
    try:
        with np.load(path) as arrays:
            inputs, labels = arrays["inputs"], arrays.get("labels")
    except KeyError, ValueError, TypeError, EOFError, zipfile.BadZipFile:
        raise ValueError(f"{path} is not a folder, nor an .npz file of `inputs` and perhaps `labels`.") from None
    return Data(inputs, labels)


def load_data(source: str | Path, image_size: int | None = None, *, rgb: bool = False) -> Data:
    """Opens a folder of pictures, an `.npz` file of `inputs` and `labels`, or `tfds:NAME[:SPLIT]`.

    A folder for each class gives labels: its number if all are numbered, and otherwise its place in sorted order.
    Pictures are cropped square and resized to `image_size`, if given. A grey folder has one channel, unless `rgb`.
    """
    if str(source).startswith("tfds:"):
        records = open_tfds(str(source))
        label = dict(records.dataset_info.features.items()).get("label")
        labels = None if label is None else [records[index]["label"] for index in range(len(records))]
        inputs = _stack(lambda index: records[index]["image"], len(records), image_size)
        return Data(inputs, labels, tuple(getattr(label, "names", ())))
    path = local_path(source)
    return _from_folder(path, image_size, rgb) if path.is_dir() else _from_arrays(path)
