"""Secret keys: their files, and the values derived from them by named hashes, which no library update can change."""

import functools
import hashlib
import hmac
import math
import os
import re
import secrets
from pathlib import Path

import numpy as np

from watermark_common.io.files import local_path, write_new

KEY_BYTES = 32
_PREFIX = "watermark-key-1:"
_LONGEST_FILE = 4096


def derive(key: bytes, purpose: str, size: int, data: bytes = b"") -> bytes:
    """`size` bytes that depend on the key, the purpose and the data: SHAKE-256 of an HMAC-SHA-256."""
    return hashlib.shake_256(hmac.digest(key, purpose.encode() + b"\0" + data, "sha256")).digest(size)


def derive_uniform(key: bytes, purpose: str, count: int, data: bytes = b"") -> np.ndarray:
    """`count` numbers in [0, 1)."""
    return np.frombuffer(derive(key, purpose, 4 * count, data), "<u4") / 2**32


def derive_normal(key: bytes, purpose: str, shape: tuple[int, ...], data: bytes = b"") -> np.ndarray:
    """Standard normal float32 values: each is the quantile at the middle of one of 65,536 equal steps."""
    return _normal_quantiles()[np.frombuffer(derive(key, purpose, 2 * math.prod(shape), data), "<u2")].reshape(shape)


@functools.cache
def _normal_quantiles() -> np.ndarray:
    from scipy import special

    return special.ndtri((np.arange(2**16) + 0.5) / 2**16).astype(np.float32)


def strengthened(key: bytes) -> bytes:
    """A short key may be a password, so each guess at it is made to cost a run of scrypt."""
    return key if len(key) >= KEY_BYTES else hashlib.scrypt(key, salt=_PREFIX.encode(), n=2**14, r=8, p=1, dklen=32)


def refuse_existing_key(path: Path) -> None:
    if os.path.lexists(path):
        raise FileExistsError(f"{path} exists. Replacing a key would strand its marks, so choose a new name.")


def write_key(path: Path, text: str) -> None:
    """Writes a file that only its owner can read. It never replaces one."""
    refuse_existing_key(path)
    write_new(path, f"{text}\n".encode(), mode=0o600)


def create_key_file(path: Path) -> None:
    write_key(path, _PREFIX + secrets.token_hex(KEY_BYTES))


def _as_ascii(data: bytes) -> str:
    """A key or commitment is ASCII, so dropping all else also reads the UTF-16 that a Windows shell writes."""
    return data.replace(b"\0", b"").decode("ascii", "ignore")


def read_ascii(path: Path, most_bytes: int) -> str:
    """The start of a key or commitment file."""
    with path.open("rb") as file:
        return _as_ascii(file.read(most_bytes))


def load_key(path: str | os.PathLike[str]) -> bytes:
    """Reads a key file. Spaces, line ends and byte-order marks around the key do not matter."""
    path = local_path(path)
    if re.search(rf"{_PREFIX}|^[0-9a-f]{{{2 * KEY_BYTES}}}$", str(path), re.IGNORECASE) and not path.exists():
        raise ValueError("Got a key itself; expected the name of its file.")  # Any other error would repeat it.
    return _parsed(read_ascii(path, _LONGEST_FILE), str(path))


def key_within(data: bytes) -> bytes:
    """The key in these bytes if they are a key file's content, and otherwise the bytes themselves."""
    text = _as_ascii(data)
    return _parsed(text, "The key given") if _PREFIX in text.lower() else data


def _parsed(text: str, source: str) -> bytes:
    found = re.findall(rf"{_PREFIX}\s*([0-9a-f]{{{2 * KEY_BYTES}}})\b", text.lower())
    if len(found) != 1:
        raise ValueError(f"{source} is not a key file; expected one line of {_PREFIX} and 64 hex digits, from keygen.")
    return bytes.fromhex(found[0])
