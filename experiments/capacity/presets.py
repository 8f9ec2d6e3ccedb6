"""The size of the study, from seconds to the published settings."""

import dataclasses
from typing import Literal

from capacity_jax.schemes import SCHEMES
from capacity_jax.settings import AttackSettings, EmbedSettings, GeneratorSettings
from capacity_jax.sites import SPREAD
from watermark_common.settings import check_settings, parse_list, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class StudySettings:
    """The defaults are the paper's, where it gives one."""

    schemes: str = setting("uchida,stdm,mtlsign,content,exponential,frontier", "The schemes.")
    lengths: str = setting("256,512,1024,2048,4096,8192", "The message lengths L.")
    repeats: int = setting(5, "Each repeat has its own keys, marks and attacker.", low=1)
    identity_bits: int = setting(1024, "J.", low=1)
    length_step: int = setting(50, "The granularity of the minimal length.", low=1)

    network: Literal["tiny", "narrow", "small", "resnet50"] = setting("resnet50", "The classifier.")
    image_size: int = setting(0, "Pictures from folders or TFDS are resized to this side. 0 keeps theirs.", low=0)
    epochs: int = setting(100, "Its training.", low=1)
    test_examples: int = setting(10_000, "The most test examples that measure a drop.", low=2)
    embedding_steps: int = setting(3000, "Steps in each attempt to embed. 0 takes the scheme's own number.", low=0)
    attempts: int = setting(4, "Attempts to give every bit its margin.", low=1)
    attack_steps: int = setting(3000, "The most steps that an attack takes.", low=1)
    learning_rates: str = setting("0.001,0.003,0.01", "Those that each attack tries.")
    samples: int = setting(10_000, "Q.", low=2)
    generator_steps: int = setting(1000, "The VAE's training steps.", low=1)
    rounds: int = setting(100, "R.", low=1)
    draws: int = setting(10, "P.", low=1)

    def __post_init__(self) -> None:
        check_settings(self)
        known = sorted(SCHEMES.keys() - {SPREAD})  # The study compares the paper's schemes, which all have a generator.
        if unknown := set(self.scheme_names) - set(known):
            raise ValueError(f"The scheme is {min(unknown)!r}; expected one of {', '.join(known)}.")
        if self.identity_bits > self.message_lengths[-1] or not all(0 < rate < 1 for rate in self.rates):
            raise ValueError("Expected a length of at least identity_bits, and learning rates between 0 and 1.")

    @property
    def scheme_names(self) -> list[str]:
        return parse_list(self, "schemes", str)

    @property
    def message_lengths(self) -> list[int]:
        return sorted(parse_list(self, "lengths", int))

    @property
    def rates(self) -> list[float]:
        return parse_list(self, "learning_rates", float)

    def embedding(self, seed: int) -> EmbedSettings:
        return EmbedSettings(
            steps=self.embedding_steps, attempts=self.attempts, smooth="none", draws=self.draws, seed=seed
        )

    def generator(self, seed: int) -> GeneratorSettings:
        return GeneratorSettings(samples=self.samples, steps=self.generator_steps, seed=seed)

    def attack(self, data_share: float, adaptive: bool) -> AttackSettings:
        return AttackSettings(steps=self.attack_steps, data_share=data_share, adaptive=adaptive)


# These choose cells or read them, so a folder's cells stay good when they change.
EXTENT = "schemes", "lengths", "repeats", "identity_bits", "length_step"

_CPU = StudySettings(
    lengths="64,128,256",
    repeats=3,
    identity_bits=64,
    length_step=4,
    network="narrow",
    epochs=20,
    test_examples=5000,
    embedding_steps=450,
    attempts=2,
    attack_steps=160,
    learning_rates="0.003,0.01",
    samples=200,
    generator_steps=300,
    rounds=20,
    draws=2,
)

PRESETS = {
    "smoke": StudySettings(
        schemes="uchida",
        lengths="64",
        repeats=2,
        identity_bits=32,
        length_step=8,
        network="tiny",
        epochs=2,
        test_examples=200,
        embedding_steps=4,
        attempts=1,
        attack_steps=4,
        learning_rates="0.01",
        samples=8,
        generator_steps=4,
        rounds=3,
        draws=2,
    ),
    "cpu": _CPU,
    "gpu": dataclasses.replace(_CPU, test_examples=10_000, embedding_steps=0, samples=1000, rounds=100, draws=4),
    "paper": StudySettings(),
}
