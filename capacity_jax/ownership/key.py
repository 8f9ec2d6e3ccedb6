"""An ownership key: a secret, and a claim that is fixed before its message is known.

The message is the coded identity under a mask, and the mask is a hash of the secret and the whole claim. Changing any
trigger, layer or generator redraws the mask, so none can be chosen to spell the message on someone else's model.
A spread mark's coins come from the same hash. What needs JAX is imported only where it is used.
"""

import dataclasses
import functools
import hashlib
import math
import os
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from capacity_jax.ownership import clean_copy, key_file
from capacity_jax.ownership.identity import as_identity, encode_identity, shortest_message, show
from capacity_jax.settings import GeneratorSettings, Rounds
from capacity_jax.sites import SPREAD, Layer, Site
from capacity_jax.spread.clean import choose_tensors, fingerprint, strengths
from capacity_jax.spread.coins import Mark
from capacity_jax.weights.tensors import Tensor, Tensors
from watermark_common.io.files import local_path
from watermark_common.keys import KEY_BYTES, derive, refuse_existing_key

if TYPE_CHECKING:
    from capacity_jax.models.classifier import Classifier
    from capacity_jax.models.data import Data
    from capacity_jax.mrov.generator import KeyGenerator
    from capacity_jax.mrov.voting import Noise
    from capacity_jax.schemes import Scheme

SHORTEST_LENGTH, LONGEST_LENGTH = 64, 16_384
_MOST_ROUNDS = 10_000
_USUAL_LENGTH, _USUAL_REDUNDANCY = 256, 4
_WEIGHTS_PER_BIT, _FEWEST_WEIGHTS = 8, 1024
_WEAKEST, _STRONGEST = 0.0005, 0.5  # A weaker mark would not outlast rounding to 16 bits.


def _check_claim(identity: bytes, length: int, noise: float, rounds: int) -> None:
    """Raises ValueError for numbers that no key may have."""
    shortest = max(SHORTEST_LENGTH, shortest_message(len(identity)))
    if not shortest <= length <= LONGEST_LENGTH:
        raise ValueError(f"The length is {length}; expected {shortest} to {LONGEST_LENGTH} bits for this identity.")
    if not 0 < noise < math.inf or not 1 <= rounds <= _MOST_ROUNDS:
        raise ValueError(
            f"Got noise {noise} and {rounds} rounds; expected noise above 0, and 1 to {_MOST_ROUNDS} rounds."
        )


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Key:
    """An ownership key. Keep it secret, and publish its `commitment` before releasing the model.

    A spread key is read against its `clean` model: the path of that, or its tensors. Only the hash is in the claim.
    """

    secret: bytes
    identity: bytes
    scheme_name: str
    site: Site
    clean_model: str  # The fingerprint of the only copy to which a suspect may be aligned.
    sigma: float
    rounds: int
    class_names: tuple[str, ...] = ()
    generator: KeyGenerator | None = None
    clean: Path | Tensors | None = None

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
    def _seed(self) -> bytes:
        # A forger must try secret after secret, and scrypt makes each try cost milliseconds.
        return hashlib.scrypt(self.secret, salt=self._digest, n=2**12, r=8, p=1, dklen=KEY_BYTES)

    @functools.cached_property
    def mask(self) -> np.ndarray:
        stream = derive(self._seed, "capacity mask", math.ceil(self.site.length / 8))
        return np.unpackbits(np.frombuffer(stream, np.uint8), count=self.site.length).astype(bool)

    @property
    def message(self) -> np.ndarray:
        return encode_identity(self.identity, self.site.length) ^ self.mask

    @property
    def is_spread(self) -> bool:
        return self.scheme_name == SPREAD

    @functools.cached_property
    def mark(self) -> Mark:
        """A spread key's coins and message."""
        return Mark(self._seed, self.message, {layer.name: layer.scale for layer in self.site.layers})

    def clean_tensors(self, progress: bool = False) -> list[Tensor]:
        """The clean form of each tensor that a spread key marks. Raises ValueError if their hash differs."""
        return clean_copy.checked(self.clean, self.site.layer_shapes, self.clean_model, progress)

    @functools.cached_property
    def scheme(self) -> Scheme:
        from capacity_jax.schemes import SCHEMES, spread

        if self.is_spread:
            return spread.Spread.of(self.mark, self.clean_tensors())
        if self.scheme_name not in SCHEMES:  # A key holds only a name, so that opening one never imports anything.
            raise ValueError(f"The key's scheme is {self.scheme_name!r}; import it, or give --scheme module:Class.")
        return SCHEMES[self.scheme_name].derive(self.secret, self.site)

    def noise(self, kind: Rounds) -> Noise | None:
        """The noise of a vote of this kind."""
        from capacity_jax.mrov.voting import WeightNoise

        if kind not in ("none", "weights", "keys"):
            raise ValueError(f"Got rounds of {kind!r}; expected none, weights or keys.")
        if kind == "keys" and self.generator is None:
            raise ValueError("This key has no generator of key noise; it must be fitted when the key is made.")
        return {"none": None, "weights": WeightNoise(self.sigma), "keys": self.generator}[kind]

    def vote_seed(self, suspect: Classifier | None = None) -> int:
        """Draws a vote's rounds: a hash of the secret, the claim, and the `suspect`'s kernels if the verifier has them.

        Any verifier gets the same, and no claimant can choose it. Even a thief with the key cannot fit weights to the
        rounds that will read them, since each change redraws those.
        """
        context = b"" if suspect is None else suspect.fingerprint().encode()
        return int.from_bytes(derive(self._seed, "capacity rounds", 4, context)) >> 1

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a file that only its owner can read. It never replaces one.

        A spread key notes where its clean model is. If that is only in memory, it is saved beside the key.
        """
        refuse_existing_key(path := local_path(path))
        record: dict[str, Any] = {"secret": self.secret.hex(), "commitment": self.commitment}
        if self.clean is not None:
            record["clean"] = clean_copy.remember(self.clean, self.clean_model, path)
        key_file.write(path, record | {"claim": self._claim})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Reads a key file. Raises ValueError if it is none, or is not whole."""
        record = key_file.read(path := local_path(path))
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
                generator=claim["generator"] and _generator(claim["generator"]),
                clean=clean_copy.recall(record.get("clean", []), path),
            )
            whole = key.commitment == record["commitment"] and len(key.secret) == KEY_BYTES
            whole = whole and key.site.adds_up(key.scheme_name)
        except KeyError, TypeError, ValueError:
            whole = False
        if not whole:
            raise ValueError(f"The key {path} is damaged or was edited; restore it from a backup.")
        _check_claim(key.identity, key.site.length, key.sigma, key.rounds)
        return key


def _generator(fields: dict[str, Any]) -> KeyGenerator:
    from capacity_jax.mrov.generator import KeyGenerator

    return KeyGenerator(**fields)


def keygen(
    model: Classifier | str | os.PathLike[str],
    data: Data | None = None,
    identity: str | bytes = "",
    scheme: str | None = None,
    *,
    length: int | None = None,
    layers: Sequence[str] = (),
    strength: float | None = None,
    noise: float = 0.1,
    rounds: int = 100,
    generator: GeneratorSettings | None = None,
    secret: bytes | None = None,
    progress: bool = False,
) -> Key:
    """Makes a key for a clean model: KeyGen (Eq. 1).

    Args:
        model: A `Classifier`, or for the spread scheme also the path of a checkpoint.
        data: Inputs like those that the model will meet. The spread scheme needs none.
        identity: The owner's name or ID, 1 to 512 bytes.
        scheme: Its name, or `module:Class` of your own. The default is "spread", or with a `generator`, "uchida".
        length: L. By default it is four times the identity's bits, and at least 256.
        layers: The kernels that are to hold the bits, for a scheme that reads weights.
        strength: A spread mark's size, as a share of the weights'. By default it is 10/√weights, within 0.1% to 4%.
        noise: σ of a vote, as a share of the kernels' RMS.
        rounds: R, the rounds of a vote.
        generator: Also fit G, for MROV-V.
        secret: 32 bytes. Give them only to repeat an experiment.
        progress: Whether to show the progress of long work.

    >>> import numpy as np
    >>> from capacity_jax import Classifier
    >>> keygen(Classifier.of_weights({"w": np.random.default_rng(0).normal(size=(64, 64))}), identity="our team")
    Key(spread, 256 bits, identity 'our team')
    """
    identity, secret = as_identity(identity), secrets.token_bytes(KEY_BYTES) if secret is None else secret
    length = max(_USUAL_LENGTH, _USUAL_REDUNDANCY * 8 * len(identity)) if length is None else length
    scheme = scheme or ("uchida" if generator else SPREAD)
    _check_claim(identity, length, noise, rounds)
    if len(secret) != KEY_BYTES:
        raise ValueError(f"The secret is {len(secret)} bytes; expected {KEY_BYTES} random ones.")
    if scheme != SPREAD:
        from capacity_jax.ownership.classifiers.keys import make_key

        if strength is not None:
            raise ValueError(f"Only the spread scheme has a strength, and this key is for {scheme}.")
        return make_key(model, data, secret, identity, scheme, length, layers, noise, rounds, generator, progress)
    if generator:
        raise ValueError("A spread mark is read linearly, so a vote adds nothing to it, and it takes no generator.")
    if strength is not None and not _WEAKEST <= strength <= _STRONGEST:
        raise ValueError(f"The strength is {strength}; expected a share from {_WEAKEST} to {_STRONGEST}, such as 0.01.")

    clean, available = clean_copy.open_clean(model)
    tensors, rms = choose_tensors(available, layers)
    if (size := sum(tensor.size for tensor in tensors)) < max(_WEIGHTS_PER_BIT * length, _FEWEST_WEIGHTS):
        raise ValueError(
            f"{length} bits are too many for {size} weights. Only matrices in float32, float16 or bfloat16 are "
            "marked, so mark a model before it is quantised."
        )
    each = strengths({tensor.name: tensor.size for tensor in tensors}, strength)
    marked = tuple(Layer(tensor.name, tensor.shape, length, each[tensor.name]) for tensor in tensors)
    site = Site(length, 0, () if data is None else data.inputs.shape[1:], marked)
    kept = clean or {tensor.name: tensor for tensor in tensors}
    return Key(secret, identity, SPREAD, site, fingerprint(tensors, progress), noise * rms, rounds, clean=kept)
