"""From a payload to the signs of the carriers and back: framing, encryption, the tag and the code."""

import hmac
from uuid import UUID

import numpy as np

from watermark_common import error_code
from watermark_common.keys import derive

Payload = bytes | str | UUID

MOST_BYTES = 16
TAG_BYTES = 5
GUESSES = 32  # Messages that one decoding may put to the tag.
_FRAME_BYTES = 1 + MOST_BYTES
CODED_BITS = error_code.coded_length(8 * (_FRAME_BYTES + TAG_BYTES))

# The header: two bits of version, two of kind, and four of length less one.
_VERSION = 1
_BYTES, _TEXT, _UUID = range(3)


def parse_identifier(text: str) -> UUID | bytes:
    try:
        return UUID(text.strip()) if "-" in text else bytes.fromhex(text.strip().lower().removeprefix("0x"))
    except ValueError:
        raise ValueError(f"The ID {text!r} is neither a UUID nor an even number of hex digits.") from None


def frame(payload: Payload) -> bytes:
    """The header and the payload, padded with zeros. Raises ValueError for a payload that does not fit."""
    match payload:
        case UUID():
            kind, body = _UUID, payload.bytes
        case str():
            try:
                kind, body = _TEXT, payload.encode()
            except UnicodeEncodeError:
                raise ValueError("The text is not valid Unicode; pass it as bytes or as an ID.") from None
        case bytes() | bytearray():
            kind, body = _BYTES, bytes(payload)
        case _:
            raise ValueError(f"Got a payload of type {type(payload).__name__}; expected str, bytes or UUID.")
    if not body:
        raise ValueError(f"The payload is empty; expected 1 to {MOST_BYTES} bytes.")
    if len(body) > MOST_BYTES:
        raise ValueError(
            f"The payload is {len(body)} bytes{' as UTF-8' if kind == _TEXT else ''}, and a mark holds {MOST_BYTES}. "
            "Embed an ID, such as a UUID, and keep the rest in your own records."
        )
    return bytes([_VERSION << 6 | kind << 4 | len(body) - 1]) + body.ljust(MOST_BYTES, b"\0")


def _unframe(framed: bytes) -> Payload | None:
    header = framed[0]
    kind, body = header >> 4 & 3, framed[1 : 2 + (header & 15)]
    try:
        payload: Payload = UUID(bytes=body) if kind == _UUID else body.decode() if kind == _TEXT else body
    except ValueError:  # Anyone can write a public mark, so even one with a valid tag may hold nonsense.
        return None
    return payload if frame(payload) == framed else None


def _tag(key: bytes, framed: bytes, size: int) -> bytes:
    return derive(key, "hiwl-1 tag", size, framed)


def _cipher(key: bytes, tag: bytes, data: bytes) -> bytes:
    """Its own inverse. The tag is the nonce, so that two marks do not reveal the XOR of their payloads."""
    return bytes(a ^ b for a, b in zip(data, derive(key, "hiwl-1 cipher", len(data), tag), strict=True))


def seal(key: bytes, framed: bytes) -> np.ndarray:
    """The signs (CODED_BITS,) that carry a framed payload."""
    tag = _tag(key, framed, TAG_BYTES)
    return error_code.encode(np.unpackbits(np.frombuffer(tag + _cipher(key, tag, framed), np.uint8)))


def authentic_frames(key: bytes, scores: np.ndarray, checked_bytes: int = TAG_BYTES) -> list[bytes]:
    """The decoder's guesses whose tag verifies. Checking fewer bytes makes false alarms frequent enough to count."""
    frames = []
    for guess in map(bytes, np.packbits(error_code.decode(scores, GUESSES), axis=1)):
        tag = guess[:TAG_BYTES]
        framed = _cipher(key, tag, guess[TAG_BYTES:])
        if hmac.compare_digest(tag[:checked_bytes], _tag(key, framed, checked_bytes)):
            frames.append(framed)
    return frames


def unseal(key: bytes, scores: np.ndarray) -> Payload | None:
    """The payload that soft scores (CODED_BITS,) carry under this key, if there is one."""
    frames = authentic_frames(key, scores)
    return _unframe(frames[0]) if frames else None
