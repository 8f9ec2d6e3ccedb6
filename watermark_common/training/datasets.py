"""Opening TFDS data sets without TensorFlow."""

from pathlib import Path
from typing import Any

from watermark_common.extras import import_extra


def open_tfds(name: str) -> Any:
    """Random access to `tfds:NAME[:SPLIT]`, where NAME is a data set of pictures or the folder of a prepared one."""
    tfds = import_extra("tensorflow_datasets", "tfds", f"Reading {name}")
    dataset, _, split = name.removeprefix("tfds:").partition(":")
    if Path(dataset, "dataset_info.json").exists():
        records = tfds.builder_from_directory(dataset).as_data_source(split=split or "train")
    else:
        try:
            records = tfds.data_source(dataset, split=split or "train")
        except tfds.core.registered.DatasetNotFoundError as error:
            raise ValueError(f"TFDS has no data set {dataset!r}; expected its name or its prepared folder.") from error
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(
                f"TFDS needs {error.name} to prepare {dataset} the first time; pip install it, or pass a folder."
            ) from error
    if "image" not in records[0]:
        raise ValueError(f"{dataset} has the features {', '.join(records[0])}; expected one named 'image'.")
    return records
