"""Watermarks in neural networks: mark a model, verify a suspect, and learn how many bits survive an attacker."""

import lazy_loader

# The names in __init__.pyi load on first use, so that the command starts without JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
