"""The protocol of all schemes: a key chooses *units*, a model gives each unit logits, and their argmax spells bits.

A unit is a trigger with a logit for each class, or one bit with two. Nothing here sees the message except the loss,
so no key can be chosen to fit a message.
"""

import dataclasses
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax.flatten_util import ravel_pytree

from capacity_jax.models.classifier import Classifier, Kernels, batch_size_for
from capacity_jax.models.data import Data
from capacity_jax.sites import Site, bits_per_unit, count_units
from watermark_common.batching import in_batches

SCHEMES: dict[str, type[Scheme]] = {}
UNANSWERED = -1


@dataclasses.dataclass(frozen=True)
class Request:
    """What a scheme may use to choose a site. `site` is blank.

    `used` names the model's kernels in the order of their use, and `layers` those that the owner asked for.
    """

    secret: bytes
    model: Classifier
    data: Data
    site: Site
    used: tuple[str, ...]
    layers: tuple[str, ...] = ()


class Scheme(struct.PyTreeNode):
    """A scheme with its key's arrays. A subclass that sets `name` is registered under it.

    `probes` holds a row for each unit: a projection or a trigger.
    """

    name: ClassVar[str]
    black_box: ClassVar[bool] = False
    margin: ClassVar[float]  # By how many logits each unit's answer must lead, once embedded.
    sharpness: ClassVar[float] = 1.0  # How abruptly embedding stops pushing past that.
    steps: ClassVar[int]  # How long embedding takes,
    pace: ClassVar[float] = 1.0  # and at what share of the usual learning rate.
    hardened: ClassVar[bool] = False  # Whether its mark can learn to survive pruned neurons at little cost.

    probes: Any
    length: int = struct.field(pytree_node=False)
    choices: int = struct.field(pytree_node=False)
    layers: tuple[tuple[str, tuple[int, ...]], ...] = struct.field(pytree_node=False)  # Names and shapes.

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" in vars(cls):
            SCHEMES[cls.name] = cls

    @classmethod
    def choose(cls, request: Request) -> Site:
        """KeyGen (Eq. 1), run once by the owner."""
        raise NotImplementedError

    @classmethod
    def derive(cls, secret: bytes, site: Site) -> Self:
        """Builds the scheme from a key, the same for owner and verifier."""
        raise NotImplementedError

    @classmethod
    def draw(cls, request: Request) -> Self:
        """A scheme for a secret that no key file will hold, such as an attacker's."""
        return cls.derive(request.secret, cls.choose(request))

    def logits(self, model: Classifier, units: jax.Array, shift: jax.Array | None = None) -> jax.Array:
        """Logits (units, choices). `shift` perturbs the key: a row of `shift_shape` for each of `units`."""
        raise NotImplementedError

    @property
    def shift_shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    @property
    def runs_model(self) -> bool:
        """Whether its units are inputs to the model, and not bits read from the weights."""
        return bool(self.shift_shape)

    def loss(self, logits: Any, answers: Any) -> jax.Array:
        """L_WM (Eq. 4 and 5)."""
        return optax.softmax_cross_entropy_with_integer_labels(logits, answers).mean()

    def solve(self, model: Classifier, answers: np.ndarray, units: np.ndarray, margin: float) -> Classifier:
        """The nearest model in which `units` give their `answers` by `margin`, where that has a closed form."""
        return model

    def relabelled(self) -> set[bytes]:
        """The pixels of training examples whose true labels must not be taught."""
        return set()

    def to_trained(self, kernels: Kernels) -> Any:
        """What the optimiser moves while embedding."""
        return kernels

    def to_deployed(self, trained: Any) -> tuple[Self, Kernels]:
        return self, trained

    def noisy_logits(self, model: Classifier, units: jax.Array, noise: float, rng: jax.Array) -> jax.Array:
        """Logits of the model with N(0, noise²) added to its kernels."""
        # One draw for all kernels compiles several times faster than a draw for each.
        flat, as_kernels = ravel_pytree(model.kernels)
        return self.logits(model.with_leaves(as_kernels(flat + noise * jax.random.normal(rng, flat.shape))), units)

    @property
    def units(self) -> int:
        return count_units(self.length, self.choices)

    @property
    def units_per_batch(self) -> int:
        return min(self.units, batch_size_for(self.shift_shape))

    def all_logits(self, model: Classifier) -> np.ndarray:
        return in_batches(lambda units: _logits(self, model, units), self.units, self.units_per_batch)

    def spell(self, answers: Any) -> Any:
        """Each unit's bits (..., units, bits), highest first. A class beyond the code is read modulo 2^bits."""
        return (answers[..., None] >> np.arange(bits_per_unit(self.choices))[::-1]) & 1 == 1

    def read(self, answers: np.ndarray) -> np.ndarray:
        """The message (..., length) that the units' answers (..., units) spell, less the padding."""
        return self.spell(answers).reshape(*answers.shape[:-1], -1)[..., : self.length]

    def signs(self, answers: np.ndarray) -> np.ndarray:
        """Like `read`, as +1 for a 1 and -1 for a 0. A unit whose answer is `UNANSWERED` gives 0s."""
        known = np.repeat(answers != UNANSWERED, bits_per_unit(self.choices), -1)[..., : self.length]
        return np.where(self.read(answers), 1, -1) * known

    def answers(self, message: np.ndarray) -> np.ndarray:
        """The answers that spell `message`."""
        width = bits_per_unit(self.choices)
        return np.pad(message, (0, -self.length % width)).reshape(-1, width) @ (1 << np.arange(width)[::-1])

    def bit_logits(self, logits: Any) -> jax.Array:
        """The log-odds (units, bits) that each bit is 1."""
        ones, spread = self.spell(np.arange(self.choices)), logits[..., None]
        return jax.nn.logsumexp(spread, -2, where=ones) - jax.nn.logsumexp(spread, -2, where=~ones)


class WeightScheme(Scheme):
    """A scheme whose units are bits that it reads from the weights, all at once and without running the model."""

    def loss(self, logits: Any, answers: Any) -> jax.Array:
        """Summed over the bits, as in Uchida's and STDM's papers."""
        return super().loss(logits, answers) * len(answers)

    @property
    def shift_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def units_per_batch(self) -> int:
        return self.units


@jax.jit
def _logits(scheme: Scheme, model: Classifier, units: jax.Array) -> jax.Array:
    return scheme.logits(model, units)


def top_answers(logits: np.ndarray) -> np.ndarray:
    """Each unit's answer, or `UNANSWERED` where its logits hold NaN."""
    return np.where(np.isnan(logits).any(-1), UNANSWERED, logits.argmax(-1))


def binary_logits(scores: jax.Array) -> jax.Array:
    return jnp.stack([jnp.zeros_like(scores), scores], -1)


def margins(logits: Any, answers: Any) -> Any:
    """By how much each unit's answer leads its best rival."""
    chosen = answers[:, None] == np.arange(logits.shape[-1])
    return (logits * chosen).sum(-1) - (logits - 1e30 * chosen).max(-1)
