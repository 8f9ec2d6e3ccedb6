"""The settings of a training run. The defaults are those of the shipped model."""

import dataclasses
from typing import Literal

from hiwl_jax.distortions import TABLE_1, parse_mix
from watermark_common.settings import check_settings, setting

_HARD_CASES = "hard_jpeg:22, hard_median:5, low_contrast+crush_shadows:3, brightness+crush_shadows:1, low_saturation:1"


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    seed: int = setting(0, "Seeds the weights, the data and the distortions.", low=0, high=2**31 - 1)
    stage1_steps: int = setting(1000, "Steps in which each cover gets its own residual (Eq. 6).", low=0)
    stage2_steps: int = setting(6000, "Steps in which each cover gets another's residual (Eq. 9).", low=0)
    batch_size: int = setting(16, "Images a step, over all devices.", low=2)
    group_size: int = setting(1, "Images that share a kind of distortion, each at its own strength.", low=1)
    distortions: str = setting(
        f"{', '.join(TABLE_1)}, {_HARD_CASES}", "A weighted list, such as `jpeg:3,rotate,greyscale+jpeg:0.5`."
    )
    geometry_ramp: float = setting(
        0.0, "Share of the run over which geometric ranges grow from nothing.", low=0, high=1
    )
    grey_share: float = setting(0.0, "Share of stage 2's references that are plain grey.", low=0, high=1)
    restyled_share: float = setting(0.15, "Share of crops made grey, overexposed or into line art.", low=0, high=1)
    masked: bool = setting(False, "Weigh the residual by the texture mask that full-size pictures get.")

    decoder_only: bool = setting(False, "Leave the mark as it is. A spectral model then trains only its wide front.")
    learning_rate: float = setting(7e-3, "AdamW's peak rate.", low=0)
    schedule: Literal["cosine", "trapezoid", "constant"] = setting(
        "cosine", "After a warm-up, `cosine` decays over both stages, and `trapezoid` over their last third."
    )
    weight_decay: float = setting(0.0, "AdamW's weight decay.", low=0)
    bfloat16: bool = setting(False, "Run convolutions and dense layers in bfloat16. Weights stay float32.")

    message_loss: Literal["cross_entropy", "mse", "snr"] = setting(
        "cross_entropy", "`cross_entropy`, Eq. 4's `mse`, or `snr`, which suits a very faint mark."
    )
    message_weight: float = setting(1.0, "Weight of the message loss.", low=0)
    mse_weight: float = setting(1.0, "Weight of the image MSE, on [0, 1] (Eq. 3).", low=0)
    target_psnr: float = setting(0.0, "Above 0, a hinge holds the mark to a PSNR that rises from 27 dB to this.", low=0)
    hinge_weight: float = setting(0.1, "Weight of that hinge, on the dB that are lacking.", low=0)
    ssim_weight: float = setting(0.3, "Weight of 1 - SSIM (Eq. 3).", low=0)
    adversarial_weight: float = setting(1e-3, "Weight of the adversarial loss (Eq. 5).", low=0)
    lpips_weight: float = setting(3.0, "Weight of LPIPS-VGG; above 0 it needs the `perceptual` extra.", low=0)
    chroma_weight: float = setting(0.0, "Weight of the residual's coarse colour, which shows as blotches.", low=0)
    visibility_weight: float = setting(0.0, "Weight of the square of the residual's most visible spots.", low=0)
    patch_size: int = setting(48, "Side of the patches that SSIM, LPIPS and the discriminator see.", low=16)
    discriminator_width: int = setting(8, "The discriminator's channels.", low=1)
    discriminator_depth: int = setting(3, "The discriminator's convolutions.", low=1)

    def __post_init__(self) -> None:
        check_settings(self)
        parse_mix(self.distortions)
        if self.steps == 0:
            raise ValueError("stage1_steps and stage2_steps are both 0; expected at least one step.")

    @property
    def steps(self) -> int:
        return self.stage1_steps + self.stage2_steps
