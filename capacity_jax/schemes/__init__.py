"""Ways to write bits into a model. Importing a scheme registers it."""

from capacity_jax.import_paths import import_object
from capacity_jax.schemes import content, exponential, frontier, mtlsign, spread, stdm, uchida
from capacity_jax.schemes.base import SCHEMES, Scheme

__all__ = ["SCHEMES", "Scheme", "content", "exponential", "frontier", "mtlsign", "spread", "stdm", "uchida"]


def find_scheme(name: str) -> type[Scheme]:
    """The scheme that is registered as `name`, or a user's own at the import path `module:Class`."""
    found = import_object(name) if ":" in name else SCHEMES.get(name)
    if not (isinstance(found, type) and issubclass(found, Scheme) and "name" in vars(found)):
        raise ValueError(
            f"The scheme is {name!r}; expected one of {', '.join(sorted(SCHEMES))}, "
            "or module:Class of a Scheme that sets its name."
        )
    return found
