"""An ownership key: a secret, and a claim that is fixed before its message is known.

The message is the coded identity under a mask, and the mask is a hash of the secret and the whole claim. Changing any
trigger, layer or generator redraws the mask, so none can be chosen to spell the message on someone else's model.
"""

import dataclasses
import functools
import hashlib
import math
import os
import secrets
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from capacity_jax.models.classifier import Classifier
from capacity_jax.models.data import Data
from capacity_jax.models.wiring import trace_wiring
from capacity_jax.mrov.generator import KeyGenerator, fit_generator
from capacity_jax.mrov.voting import Noise, WeightNoise
from capacity_jax.ownership import key_file
from capacity_jax.ownership.identity import as_identity, encode_identity, shortest_message, show
from capacity_jax.schemes.base import SCHEMES, Layer, Request, Scheme, Site
from capacity_jax.settings import GeneratorSettings, Rounds
from watermark_common.io.files import local_path
from watermark_common.keys import KEY_BYTES, derive

SHORTEST_LENGTH, LONGEST_LENGTH = 64, 16_384
_USUAL_LENGTH, _USUAL_REDUNDANCY = 256, 4
_MOST_ROUNDS = 10_000


def _check_claim(scheme: str, identity: bytes, length: int, noise: float, rounds: int) -> None:
    if scheme not in SCHEMES:
        raise ValueError(f"The scheme is {scheme!r}; expected one of {', '.join(sorted(SCHEMES))}.")
    shortest = max(SHORTEST_LENGTH, shortest_message(len(identity)))
    if not shortest <= length <= LONGEST_LENGTH:
        raise ValueError(f"The length is {length}; expected {shortest} to {LONGEST_LENGTH} bits for this identity.")
    if not 0 < noise < math.inf or not 1 <= rounds <= _MOST_ROUNDS:
        raise ValueError(
            f"Got noise {noise} and {rounds} rounds; expected noise above 0, and 1 to {_MOST_ROUNDS} rounds."
        )


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Key:
    """Keep it secret, and publish its `commitment` before releasing the model."""

    secret: bytes
    identity: bytes
    scheme_name: str
    site: Site
    clean_model: str  # The fingerprint of the only copy to which a suspect may be aligned.
    sigma: float
    rounds: int
    class_names: tuple[str, ...] = ()
    generator: KeyGenerator | None = None

    def __repr__(self) -> str:
        return f"Key({self.scheme_name}, {self.site.length} bits, identity {show(self.identity)!r})"

    @functools.cached_property
    def _claim(self) -> dict[str, Any]:
        return key_file.to_json({
            "identity": self.identity.hex(),
            "scheme": self.scheme_name,
            "length": self.site.length,
            "classes": self.site.classes,
            "class_names": self.class_names,
            "input_shape": self.site.input_shape,
            "layers": [layer._asdict() for layer in self.site.layers],
            "triggers": self.site.triggers,
            "clean_model": self.clean_model,
            "sigma": self.sigma,
            "rounds": self.rounds,
            "generator": self.generator and {"params": self.generator.params, "gains": self.generator.gains},
        })  # fmt: skip

    @functools.cached_property
    def _digest(self) -> bytes:
        return key_file.digest(self._claim)

    @property
    def commitment(self) -> str:
        """Binds the secret and the whole claim, and reveals neither."""
        return key_file.COMMITMENT_PREFIX + derive(self.secret, "capacity commitment", 32, self._digest).hex()

    @functools.cached_property
    def mask(self) -> np.ndarray:
        # A forger must try secret after secret, and scrypt makes each try cost milliseconds.
        seed = hashlib.scrypt(self.secret, salt=self._digest, n=2**12, r=8, p=1, dklen=KEY_BYTES)
        stream = derive(seed, "capacity mask", math.ceil(self.site.length / 8))
        return np.unpackbits(np.frombuffer(stream, np.uint8), count=self.site.length).astype(bool)

    @property
    def message(self) -> np.ndarray:
        return encode_identity(self.identity, self.site.length) ^ self.mask

    @functools.cached_property
    def scheme(self) -> Scheme:
        return SCHEMES[self.scheme_name].derive(self.secret, self.site)

    def noise(self, kind: Rounds) -> Noise | None:
        if kind not in ("none", "weights", "keys"):
            raise ValueError(f"Got rounds of {kind!r}; expected none, weights or keys.")
        if kind == "keys" and self.generator is None:
            raise ValueError("This key has no generator of key noise; it must be fitted when the key is made.")
        return {"none": None, "weights": WeightNoise(self.sigma), "keys": self.generator}[kind]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a file that only its owner can read. It never replaces one."""
        record = {"secret": self.secret.hex(), "commitment": self.commitment, "claim": self._claim}
        key_file.write(local_path(path), record)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        record = key_file.read(local_path(path))
        try:
            claim = key_file.from_json(record["claim"])
            layers = tuple(Layer(**layer | {"shape": tuple(layer["shape"])}) for layer in claim["layers"])
            key = cls(
                secret=bytes.fromhex(record["secret"]),
                identity=as_identity(bytes.fromhex(claim["identity"])),
                scheme_name=claim["scheme"],
                site=Site(claim["length"], claim["classes"], tuple(claim["input_shape"]), layers, claim["triggers"]),
                clean_model=claim["clean_model"],
                sigma=claim["sigma"],
                rounds=claim["rounds"],
                class_names=tuple(claim["class_names"]),
                generator=claim["generator"] and KeyGenerator(**claim["generator"]),
            )
            whole = key.commitment == record["commitment"] and len(key.secret) == KEY_BYTES and key.site.adds_up
        except (KeyError, TypeError, ValueError):
            whole = False
        if not whole:
            raise ValueError(f"The key {path} is damaged or was edited; restore it from a backup.")
        _check_claim(key.scheme_name, key.identity, key.site.length, key.sigma, key.rounds)
        return key


def keygen(
    model: Classifier,
    data: Data,
    identity: str | bytes,
    scheme: str = "uchida",
    *,
    length: int | None = None,
    layers: Sequence[str] = (),
    noise: float = 0.1,
    rounds: int = 100,
    generator: GeneratorSettings | None = None,
    secret: bytes | None = None,
    progress: bool = False,
) -> Key:
    """Makes a key for the clean `model`.

    `length` is L, by default four times the identity's bits and at least 256. `layers` names the kernels that a
    white-box scheme reads. `noise` is σ as a share of the kernels' RMS, and `rounds` is R, for verifying by vote.
    With `generator`, it also fits G for MROV-V. Give a `secret` only to repeat an experiment.
    """
    identity, secret = as_identity(identity), secrets.token_bytes(KEY_BYTES) if secret is None else secret
    length = max(_USUAL_LENGTH, _USUAL_REDUNDANCY * 8 * len(identity)) if length is None else length
    _check_claim(scheme, identity, length, noise, rounds)
    if len(secret) != KEY_BYTES:
        raise ValueError(f"The secret is {len(secret)} bytes; expected {KEY_BYTES} random ones.")
    classes, kernels = model.count_classes(data.sample), model.kernels
    outputs = model.logits(data.sample)
    if not np.isfinite(outputs).all() or (outputs.min() >= 0 and np.allclose(outputs.sum(-1), 1, atol=1e-3)):
        raise ValueError("The model returned probabilities or NaN; expected finite logits, from before any softmax.")
    used = [name for name in trace_wiring(model, data.sample).order if name in kernels]
    if not used:
        raise ValueError("The model uses no matrix or convolution from its params, so it has nowhere to hold a mark.")
    for name in layers:
        if name not in used:
            raise ValueError(f"The model has no kernel {name!r}; expected one of {', '.join(used)}.")

    blank = Site(length, classes, data.inputs.shape[1:])
    site = SCHEMES[scheme].choose(Request(secret, model, data, blank, tuple(used), tuple(dict.fromkeys(layers))))
    power = sum(np.square(np.ma.masked_invalid(kernels[name]).filled(0), dtype=float).sum() for name in used)
    sigma = noise * math.sqrt(power / sum(kernels[name].size for name in used))
    names = data.class_names or data.numbered_folders
    names = names if len(names) == classes else ()
    key = Key(secret, identity, scheme, site, model.fingerprint(), sigma, rounds, names)
    if generator is None:
        return key
    return dataclasses.replace(key, generator=fit_generator(key.scheme, model, sigma, generator, progress=progress))
