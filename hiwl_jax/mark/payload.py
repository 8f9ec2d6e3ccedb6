"""From a payload to the signs of the carriers and back: packing, encryption, the tag and the error-correcting code."""

import hmac
from collections.abc import Iterator
from typing import NamedTuple
from uuid import UUID

import numpy as np

from watermark_common import error_code
from watermark_common.keys import derive

Payload = bytes | str | UUID

MOST_BYTES = 16
TAG_BYTES = 5
SERIAL_BYTES = 4
GUESSES = 32  # Messages that one decoding may put to the tag.
MESSAGE_BITS = {1: 8 * (TAG_BYTES + 1 + MOST_BYTES), 2: 8 * (TAG_BYTES + 1 + MOST_BYTES + SERIAL_BYTES)}
CODED_BITS = {format: error_code.coded_length(bits) for format, bits in MESSAGE_BITS.items()}

# The header: two bits that say what kind of mark it is, two for the kind of payload, and four of its length less one.
_FORMAT_1, _BOUND, _UNBOUND = 1, 2, 3
_BYTES, _TEXT, _UUID = range(3)


class Message(NamedTuple):
    """All that a mark says. Format 1 has only the payload."""

    payload: Payload
    serial: bytes = b""  # A keyed hash of the original's pixels.
    bound: bool = False  # Whether a reader must find the bond too.

    @property
    def format(self) -> int:
        return 2 if self.serial else 1

    def packed(self) -> bytes:
        """The header, the payload padded with zeros, and the serial."""
        kind, body = _kind_and_body(self.payload)
        mark = _FORMAT_1 if self.format == 1 else _BOUND if self.bound else _UNBOUND
        return bytes([mark << 6 | kind << 4 | len(body) - 1]) + body.ljust(MOST_BYTES, b"\0") + self.serial


def parse_identifier(text: str) -> UUID | bytes:
    """A UUID if the text has dashes, and otherwise the bytes that its hex digits spell."""
    try:
        return UUID(text.strip()) if "-" in text else bytes.fromhex(text.strip().lower().removeprefix("0x"))
    except ValueError:
        raise ValueError(f"The ID {text!r} is neither a UUID nor an even number of hex digits.") from None


def check_payload(payload: Payload) -> None:
    """Raises ValueError for a payload that does not fit in a mark."""
    _kind_and_body(payload)


def _kind_and_body(payload: Payload) -> tuple[int, bytes]:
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
    return kind, body


def _unpacked(packed: bytes) -> Message | None:
    header = packed[0]
    kind, body = header >> 4 & 3, packed[1 : 2 + (header & 15)]
    try:
        payload: Payload = UUID(bytes=body) if kind == _UUID else body.decode() if kind == _TEXT else body
    except ValueError:  # Anyone can write a public mark, so even one with a valid tag may hold nonsense.
        return None
    message = Message(payload, packed[1 + MOST_BYTES :], header >> 6 == _BOUND)
    return message if message.packed() == packed else None


def _tag(key: bytes, format: int, packed: bytes, size: int) -> bytes:
    return derive(key, f"hiwl-{format} tag", size, packed)


def _cipher(key: bytes, format: int, tag: bytes, data: bytes) -> bytes:
    """Its own inverse. The tag is the nonce, so that two marks do not reveal the XOR of their payloads."""
    return bytes(a ^ b for a, b in zip(data, derive(key, f"hiwl-{format} cipher", len(data), tag), strict=True))


def seal_packed(key: bytes, format: int, packed: bytes) -> np.ndarray:
    tag = _tag(key, format, packed, TAG_BYTES)
    return error_code.encode(np.unpackbits(np.frombuffer(tag + _cipher(key, format, tag, packed), np.uint8)))


def seal(key: bytes, message: Message) -> np.ndarray:
    """The signs (CODED_BITS[format],) that carry a message."""
    return seal_packed(key, message.format, message.packed())


def authentic_guesses(key: bytes, format: int, scores: np.ndarray, checked_bytes: int = TAG_BYTES) -> Iterator[bytes]:
    """The decoder's guesses whose tag verifies. Checking fewer bytes makes false alarms frequent enough to count."""
    for bits in error_code.guesses(scores, GUESSES):
        guess = bytes(np.packbits(bits))
        tag = guess[:TAG_BYTES]
        packed = _cipher(key, format, tag, guess[TAG_BYTES:])
        if hmac.compare_digest(tag[:checked_bytes], _tag(key, format, packed, checked_bytes)):
            yield packed


def unseal(key: bytes, format: int, scores: np.ndarray) -> Message | None:
    """The message that soft scores (CODED_BITS[format],) carry under this key, if there is one."""
    return next(map(_unpacked, authentic_guesses(key, format, scores)), None)
