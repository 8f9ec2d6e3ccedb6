"""Clips. Every frame carries the picture mark, in a place that follows the scene. Only `kinds` works without PyAV."""

import lazy_loader

# The names in __init__.pyi load on first use, so that pictures need no PyAV.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
