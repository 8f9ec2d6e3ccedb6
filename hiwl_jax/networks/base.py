"""What both architectures share: their settings and their interface."""

import dataclasses
from typing import Any, ClassVar, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from watermark_common.settings import check_settings, setting

Architecture = Literal["tiled", "spectral", "deep"]
Params = Any


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkConfig:
    architecture: Architecture = setting(
        "tiled", "`tiled` and `spectral` train on a CPU, the second for full-size pictures; `deep` is the paper's kind."
    )
    image_size: int = setting(128, "Side of a training crop, and of the residual; a multiple of 32.", low=32)
    bits: int = setting(64, "Message length.", low=1)
    max_change: float = setting(16.0, "Eq. 1's cap on the change to a pixel, in levels out of 255.", low=1)
    width: int = setting(32, "Channels of the tiled decoder, or of the deep encoder.", low=1)
    depth: int = setting(2, "Residual blocks at each level.", low=1)
    tile_size: int = setting(42, "tiled: the pattern's period in pixels; even.", low=16)
    pilots: int = setting(8, "tiled: fixed bits that reveal the pattern's position.", low=0)
    psnr: float = setting(41.0, "tiled: the strength of the residual, in dB.")
    filters: int = setting(18, "tiled: linear filters at the decoder's front.", low=3)
    rounds: int = setting(3, "tiled: rounds in which the decoder cancels crosstalk between bits.", low=0)
    local_gain: bool = setting(True, "tiled: let the encoder vary the strength from place to place.")
    colour_regression: bool = setting(False, "tiled: take out of each colour what the cover's others predict.")
    views: int = setting(1, "Crops that share a message and are read together, as parts of one large picture.", low=1)
    wide_width: int = setting(0, "spectral: channels of a second, slower front for hard cases; 0 for none.", low=0)
    decoder_width: int = setting(96, "deep: channels of the decoder's first level; each next one doubles it.", low=1)
    stride: int = setting(1, "deep: pixels between the encoder's features: 1, as in the paper, 2, 4 or 8.", low=1)

    def __post_init__(self) -> None:
        check_settings(self)
        if self.image_size % 32:
            raise ValueError(f"image_size is {self.image_size}; expected a multiple of 32.")
        if self.stride not in (1, 2, 4, 8):
            raise ValueError(f"stride is {self.stride}; expected 1, 2, 4 or 8.")
        if self.tile_size % 2:
            raise ValueError(f"tile_size is {self.tile_size}; expected an even number.")
        if self.architecture == "deep" and self.views > 1:
            raise ValueError(f"views is {self.views}; expected 1 for the deep architecture.")
        room = self.tile_size**2 // 4
        if self.architecture == "tiled" and self.bits + self.pilots > room:
            raise ValueError(
                f"bits + pilots is {self.bits + self.pilots}; a tile_size of {self.tile_size} holds at most {room}."
            )


class Network(nn.Module):
    """An encoder and its decoder. Their large layers compute in `dtype`; weights and outputs are always float32."""

    config: NetworkConfig
    dtype: DTypeLike = jnp.float32

    # Whether the decoder expects its caller to have undone any geometric edit.
    reads_rectified: ClassVar[bool] = False

    def uncapped_residual(self, covers: jax.Array, signs: jax.Array) -> jax.Array:
        raise NotImplementedError

    def residual(self, covers: jax.Array, signs: jax.Array) -> jax.Array:
        """F_en(I, M) - I, within Eq. 1's cap. The paper's Eq. 7 prints the opposite sign."""
        cap = self.config.max_change / 255
        return cap * jnp.tanh(self.uncapped_residual(covers, signs) / cap)

    def masked(self, residuals: jax.Array, masks: jax.Array) -> jax.Array:
        """Fits residuals to their covers. `masks` come from the covers, by way of `hiwl_jax.masking`."""
        return masks * residuals

    def decode(self, images: jax.Array, visible: jax.Array) -> jax.Array:
        """F_de: logits (estimates, N / views, bits), of which the last estimate is the best.

        `visible` (N, H, W, 1) is 0 where an edit left nothing. Each run of `config.views` images shares one message.
        """
        raise NotImplementedError

    def __call__(self, covers: jax.Array, signs: jax.Array) -> jax.Array:
        return self.decode(covers + self.residual(covers, signs), jnp.ones_like(covers[..., :1]))

    @nn.nowrap
    def initial_params(self, key: jax.Array) -> Params:
        size, views = self.config.image_size, self.config.views
        return self.init(key, jnp.zeros((views, size, size, 3)), jnp.ones((views, self.config.bits)))
