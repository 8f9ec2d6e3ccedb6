"""HiWL invisible image watermarks: make a residual once, add it to any image, and read it back after edits."""

from hiwl_jax.geometry.search import Sighting
from hiwl_jax.model import Model, load
from hiwl_jax.pictures.reading import Reading
from hiwl_jax.pictures.watermarker import Watermarker
from hiwl_jax.pixels import add_residual
from watermark_common.keys import load_key

__all__ = ["Model", "Reading", "Sighting", "Watermarker", "add_residual", "load", "load_key"]
