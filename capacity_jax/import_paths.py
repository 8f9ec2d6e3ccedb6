"""A user's own code, by its import path `package.module:name`."""

import contextlib
import importlib.machinery
import importlib.util
import pkgutil
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any


def _take_modules(package: str) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == package}


@contextlib.contextmanager
def _current_folder_first(module: str) -> Iterator[None]:
    """If the current folder has `module`, that is the one meant, even where an installed package has its name.

    Only that package is taken from there. With the folder first on `sys.path`, a `random.py` in it would break JAX.
    """
    package, local = module.partition(".")[0], Path.cwd().joinpath(*module.split("."))
    is_local = local.with_suffix(".py").is_file() or (local / "__init__.py").is_file()
    importlib.invalidate_caches()
    spec = is_local and importlib.machinery.PathFinder.find_spec(package, [str(Path.cwd())])
    if not spec or (spec.origin and spec.origin == getattr(sys.modules.get(package), "__file__", None)):
        yield
        return
    if spec.submodule_search_locations is not None:  # A folder without __init__.py would otherwise be sought again.
        spec.submodule_search_locations = [str(Path.cwd() / package)]
    namesakes = _take_modules(package)
    try:
        sys.modules[package] = imported = importlib.util.module_from_spec(spec)
        if spec.loader:
            spec.loader.exec_module(imported)
        yield
    finally:
        if namesakes:
            _take_modules(package)
            sys.modules.update(namesakes)


def import_object(path: str) -> Any:
    """The object at `package.module:name`, from the current folder or else from the installed packages."""
    try:
        with _current_folder_first(path.partition(":")[0] if ":" in path else path.rpartition(".")[0] or path):
            return pkgutil.resolve_name(path)
    except (Exception, SystemExit) as error:  # The user's code can raise anything.
        raise ValueError(f"Cannot load {path!r} as module:name ({type(error).__name__}: {error}).") from error
