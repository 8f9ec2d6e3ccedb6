"""The settings of each long job. They need no JAX, so the command can list them at once."""

import dataclasses
from typing import Literal

from watermark_common.settings import check_settings, setting

Rounds = Literal["none", "weights", "keys"]
# A forger can try secrets against labels that any good model will give, such as the triggers' true classes, before ever
# committing. A million tries take hours; a million million take centuries.
SIGNIFICANCE = 1e-12
WEAKEST_SIGNIFICANCE = 0.01  # Beyond this, a claim against any model holds too often to mean anything.


class _Checked:
    def __post_init__(self) -> None:
        check_settings(self)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingSettings(_Checked):
    epochs: int = setting(20, "Passes over the data.", low=1)
    batch_size: int = setting(128, "Examples a step.", low=1)
    learning_rate: float = setting(6e-3, "AdamW's peak rate.", low=0)
    weight_decay: float = setting(0.05, "AdamW's decay of the kernels.", low=0)
    shift: int = setting(2, "Pictures move by up to this many pixels.", low=0)
    mirror: bool = setting(True, "Mirror half of the pictures.")
    bfloat16: bool = setting(False, "Run convolutions and dense layers in bfloat16. Weights stay float32.")
    seed: int = setting(0, "Seeds the weights and the order of the data.", low=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class EmbedSettings(_Checked):
    steps: int = setting(0, "Steps in each attempt. 0 takes the scheme's own number.", low=0)
    attempts: int = setting(4, "Each further attempt weighs the mark more, until every bit has its margin.", low=1)
    learning_rate: float = setting(0.01, "Adam's peak step, as a share of each kernel's RMS.", low=0)
    weight: float = setting(0.025, "λ of Eq. 2: the mark's loss against the distance from the clean model.", low=0)
    batch_size: int = setting(64, "Examples a step. Half as many triggers join them.", low=2)
    smooth: Literal["auto", "none", "pruning", "weights", "keys"] = setting(
        "auto", "Train the mark under pruning (auto: for content), or noise on the weights (Eq. 11) or key (Eq. 15)."
    )
    max_change: float = setting(0.1, "Fail if the class of more than this share of the data changes.", low=0, high=1)
    draws: int = setting(10, "P: draws of that noise in each step.", low=1, high=1000)
    seed: int = setting(0, "Seeds the order of the data.", low=0)

    @property
    def rounds(self) -> Rounds:
        """The vote that this training prepares for."""
        return self.smooth if self.smooth in ("weights", "keys") else "none"  # type: ignore[return-value]


@dataclasses.dataclass(frozen=True, kw_only=True)
class GeneratorSettings(_Checked):
    samples: int = setting(10_000, "Q: draws of weight noise that the key generator learns from.", low=2, high=10**6)
    steps: int = setting(1000, "The VAE's training steps.", low=1)
    seed: int = setting(0, "Seeds the noise and the VAE.", low=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class AttackSettings(_Checked):
    steps: int = setting(300, "The most steps that an attack takes.", low=1)
    data_share: float = setting(0.1, "The share of the training data that the attacker holds.", low=1e-9, high=1)
    overwrite_weight: float = setting(0.1, "λ of Table 1.", low=0)
    batch_size: int = setting(64, "Examples a step. Half as many triggers join them.", low=2)
    drop_limit: float = setting(0.1, "An attack stops once it has cost this much accuracy.", low=0, high=1)
    capacity_floor: float = setting(1.0, "It also stops once it leaves this many bits at no clear cost.", low=0)
    adaptive: bool = setting(True, "An attacker with the key also knows the vote, and aims at that.")
