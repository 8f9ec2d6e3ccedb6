"""Named starting points for `experiments.hiwl_train`."""

import dataclasses
from typing import NamedTuple

from hiwl_jax.distortions import TABLE_1
from hiwl_jax.networks import NetworkConfig
from hiwl_jax.training.config import TrainingConfig


class Preset(NamedTuple):
    network: NetworkConfig
    training: TrainingConfig


_FINAL_128_NETWORK = NetworkConfig(pilots=0, psnr=40.9, colour_regression=True)

# A mark uses some of these bits as pilots. They are trained as bits because a key mixes all the carriers.
_PHOTO_NETWORK = NetworkConfig(
    architecture="spectral", bits=464, pilots=0, tile_size=64, width=16, depth=1, filters=4, views=4
)
_PHOTO_TRAINING = TrainingConfig(
    stage1_steps=300,
    stage2_steps=1300,
    group_size=4,
    distortions="greyscale:1.5, thumbnail:4.5, small_copy:0.5, hard_jpeg:1.5, fine_jpeg:1.5, webp:2.5, "
    "fine_webp:1, none:1, faint_noise:0.7, soft_focus:0.8, hue:0.3",
    learning_rate=1e-2,
    message_loss="snr",
    mse_weight=27000.0,
    ssim_weight=0.0,
    lpips_weight=0.0,
    visibility_weight=0.14,
    discriminator_depth=1,
)

# Geometry, which is much the hardest to learn, gets 14 of each 32 images.
_DEEP_NETWORK = NetworkConfig(architecture="deep", stride=8, width=32, depth=1, decoder_width=32, max_change=64.0)
_DEEP_TRAINING = TrainingConfig(
    stage1_steps=3000,
    stage2_steps=5000,
    batch_size=32,
    distortions="jpeg, hard_jpeg:3, gaussian_noise, gaussian_filter, dropout, median_filter:2, color, brightness, "
    "contrast, hue, saturation, resize, occlusion, low_contrast+crush_shadows, brightness+crush_shadows, "
    "crop:2, pip:2, padding:2, rotate:3, shear:2, affine:3",
    geometry_ramp=0.5,
    grey_share=0.1,
    restyled_share=0.0,
    learning_rate=2e-3,
    schedule="trapezoid",
    weight_decay=0.02,
    mse_weight=0.0,
    target_psnr=36.3,
    ssim_weight=0.5,
    lpips_weight=0.0,
    patch_size=24,
)

PRESETS = {
    "hiwl-128": Preset(NetworkConfig(), TrainingConfig()),
    # Starts from a `hiwl-128` run. It gives the pilots' energy to the bits, and trades some LPIPS for accuracy.
    "hiwl-128-finish": Preset(
        NetworkConfig(pilots=0, psnr=40.1),
        TrainingConfig(seed=1, stage1_steps=0, stage2_steps=1200, learning_rate=4e-3, lpips_weight=1.0),
    ),
    # Starts from a `hiwl-128-finish` run. The mark keeps its shape, and a better decoder lets it be fainter.
    "hiwl-128-decoder": Preset(
        _FINAL_128_NETWORK,
        TrainingConfig(
            seed=2,
            stage1_steps=0,
            stage2_steps=4000,
            decoder_only=True,
            learning_rate=4e-3,
            lpips_weight=0.0,
            patch_size=16,
            discriminator_depth=1,
        ),
    ),
    # Starts from a `hiwl-128-decoder` run. LPIPS sees whole images, and reshapes the mark too little to upset old ones.
    "hiwl-128-lpips": Preset(
        _FINAL_128_NETWORK,
        TrainingConfig(
            seed=3,
            stage1_steps=0,
            stage2_steps=500,
            learning_rate=1.5e-3,
            ssim_weight=0.0,
            lpips_weight=1.8,
            patch_size=128,
            discriminator_depth=1,
        ),
    ),
    "photo": Preset(_PHOTO_NETWORK, _PHOTO_TRAINING),
    # Starts from a `photo` run, and adds the slower front that reads what the quick one cannot.
    "photo-finish": Preset(
        dataclasses.replace(_PHOTO_NETWORK, wide_width=48),
        dataclasses.replace(
            _PHOTO_TRAINING,
            seed=1,
            stage1_steps=0,
            stage2_steps=1400,
            distortions="thumbnail:6, greyscale:2, webp:3, hard_jpeg:2, fine_jpeg:1, none:1, soft_focus:1",
            decoder_only=True,
            learning_rate=6e-3,
            visibility_weight=0.0,
        ),
    ),
    # The model of mark format 1.
    "photo-1": Preset(
        NetworkConfig(
            bits=392,
            pilots=0,
            tile_size=64,
            psnr=43.0,
            width=16,
            depth=1,
            filters=15,
            rounds=2,
            local_gain=False,
            views=4,
        ),
        TrainingConfig(
            stage1_steps=300,
            stage2_steps=1700,
            group_size=4,
            distortions="turn+hard_jpeg:4, turn_and_shrink+light_jpeg:3, greyscale:3, greyscale+turn+light_jpeg:1, "
            "none:1, gaussian_noise:1, hue+resize:0.5, gaussian_filter:0.7",
            masked=True,
            ssim_weight=1.0,
            lpips_weight=0.0,
            chroma_weight=0.02,
            patch_size=32,
        ),
    ),
    "hiwl-deep": Preset(_DEEP_NETWORK, _DEEP_TRAINING),
    "smoke": Preset(
        NetworkConfig(image_size=32, bits=8, tile_size=16, pilots=2, width=4, depth=1, filters=3, rounds=1, psnr=32.0),
        TrainingConfig(
            stage1_steps=3,
            stage2_steps=3,
            batch_size=4,
            distortions="gaussian_noise, rotate",
            lpips_weight=0.0,
            patch_size=16,
            discriminator_depth=1,
        ),
    ),
    "deep-smoke": Preset(
        NetworkConfig(architecture="deep", image_size=32, bits=8, width=2, depth=1, decoder_width=2),
        TrainingConfig(
            stage1_steps=1,
            stage2_steps=1,
            batch_size=2,
            distortions="none",
            lpips_weight=0.0,
            patch_size=16,
            discriminator_depth=1,
        ),
    ),
    # Table 8 on a CPU. So few steps cannot learn geometry, so it is left out.
    "deep-small": Preset(
        dataclasses.replace(_DEEP_NETWORK, decoder_width=16),
        dataclasses.replace(
            _DEEP_TRAINING,
            stage1_steps=400,
            stage2_steps=800,
            batch_size=16,
            distortions="jpeg:2, hard_jpeg:3, gaussian_noise, gaussian_filter, dropout, median_filter, color, "
            "brightness, contrast, hue, saturation, resize, occlusion",
            geometry_ramp=0.0,
            grey_share=0.0,
        ),
    ),
    # Sized from its arithmetic to take under an hour of one GPU.
    "gpu": Preset(
        dataclasses.replace(_DEEP_NETWORK, stride=4, width=64, depth=2, decoder_width=48),
        dataclasses.replace(
            _DEEP_TRAINING,
            stage1_steps=13_000,
            stage2_steps=27_000,
            batch_size=128,
            learning_rate=1e-3,
            bfloat16=True,
            target_psnr=38.2,
            patch_size=64,
            discriminator_width=16,
        ),
    ),
    # 100 epochs of 50,000 images and 100 of 100,000. The authors weigh an MSE on [-1, 1] by 0.2, and 0.005 of an SSIM
    # loss inside that.
    "paper": Preset(
        NetworkConfig(architecture="deep", width=256, depth=2, decoder_width=96, max_change=64.0),
        TrainingConfig(
            stage1_steps=312_500,
            stage2_steps=625_000,
            group_size=2,
            distortions=", ".join(TABLE_1),
            restyled_share=0.0,
            learning_rate=1e-4,
            schedule="constant",
            weight_decay=0.01,
            message_loss="mse",
            mse_weight=0.8,
            ssim_weight=0.001,
            lpips_weight=0.0,
            patch_size=128,
            discriminator_width=64,
            discriminator_depth=8,
        ),
    ),
}
