"""Importing the packages that only an extra installs."""

import importlib
from types import ModuleType


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Imports `module`, or raises ModuleNotFoundError with the command that installs it.

    >>> import_extra("not_installed", "tfds", "Reading TFDS data")
    Traceback (most recent call last):
    ModuleNotFoundError: Reading TFDS data needs not_installed: pip install "hiwl-jax[tfds]"
    """
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f'{purpose} needs {error.name}: pip install "hiwl-jax[{extra}]"') from error
