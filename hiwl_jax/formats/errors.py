"""Turns the many ways in which codecs complain into one ValueError of one line."""

import contextlib
import contextvars
import logging
import struct
import zlib
from collections.abc import Iterator

import cv2
from PIL import Image

CODEC_ERRORS = (
    *(ValueError, OSError, SyntaxError, EOFError, RuntimeError, LookupError, TypeError, ArithmeticError),
    *(struct.error, zlib.error, cv2.error),
)
_QUIET = contextvars.ContextVar("quiet", default=False)

for _library in ("imagecodecs", "tifffile"):
    logging.getLogger(_library).addFilter(lambda _: not _QUIET.get())


class Refusal(ValueError):
    """A file that cannot be marked, for a cause that the message gives in full."""


@contextlib.contextmanager
def reporting(job: str) -> Iterator[None]:
    """Raises a Refusal that starts "Cannot `job`" for any failure that is not one already."""
    try:
        yield
    except Refusal:
        raise
    except Image.DecompressionBombError as error:
        raise Refusal("It is larger than this program lets Pillow decode. Raise Image.MAX_IMAGE_PIXELS.") from error
    except ModuleNotFoundError as error:
        raise Refusal(f"Files of this kind need a package that is missing: pip install {error.name}") from error
    except CODEC_ERRORS as error:
        cause = "".join(filter(str.isprintable, " ".join(str(error).split())))
        raise Refusal(f"Cannot {job} ({cause or type(error).__name__}).") from error


@contextlib.contextmanager
def quiet_codecs() -> Iterator[None]:
    """Mutes what imagecodecs and tifffile log about harmless oddities, in this thread and block only."""
    token = _QUIET.set(True)
    try:
        yield
    finally:
        _QUIET.reset(token)
