"""An owner's identity, and its error-correcting code of any length."""

import unicodedata

import numpy as np

from watermark_common import error_code

MOST_IDENTITY_BYTES = 512


def as_identity(identity: str | bytes) -> bytes:
    """Text is normalised, so that an accent is the same however it was typed."""
    if not isinstance(identity, str | bytes):
        raise ValueError(f"The identity is a {type(identity).__name__}; expected text or bytes.")
    encoded = unicodedata.normalize("NFC", identity).encode() if isinstance(identity, str) else identity
    if not 1 <= len(encoded) <= MOST_IDENTITY_BYTES:
        raise ValueError(f"The identity is {len(encoded)} bytes; expected 1 to {MOST_IDENTITY_BYTES}.")
    return encoded


def show(identity: bytes) -> str:
    text = identity.decode(errors="replace")
    return text if text.isprintable() and text.encode() == identity else f"0x{identity.hex()}"


def shortest_message(size: int) -> int:
    """The fewest bits that can carry an identity of `size` bytes."""
    return error_code.coded_length(8 * size) // 2


def _sources(size: int, length: int) -> np.ndarray:
    """Which bit of the codeword each bit of the message repeats.

    The code's first stream alone determines the identity, so it goes first. A stride spreads each stream, which keeps a
    partial one even, and parts the bits that share a trigger.
    """
    steps = shortest_message(size)
    spread = np.argsort(np.arange(steps) * 40503 % 65536, kind="stable")
    return np.resize(np.r_[2 * spread, 2 * spread + 1], length)


def encode_identity(identity: bytes, length: int) -> np.ndarray:
    return error_code.encode(np.unpackbits(np.frombuffer(identity, np.uint8)))[_sources(len(identity), length)] > 0


def decode_identity(scores: np.ndarray, size: int) -> bytes:
    """The likeliest identity of `size` bytes, for scores that are positive for a 1. The claimed one gives no hint."""
    totals = np.bincount(_sources(size, len(scores)), scores, error_code.coded_length(8 * size))
    return np.packbits(error_code.decode(totals, 1)[0]).tobytes()
