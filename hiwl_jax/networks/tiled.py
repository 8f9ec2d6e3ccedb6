"""The shipped architecture. It builds in the repetition and correlation that a deep network has to learn."""

from typing import ClassVar

import jax
import jax.numpy as jnp

from hiwl_jax.networks.base import Network
from hiwl_jax.networks.tiled_decoder import Evidence, Front, Head, fold
from hiwl_jax.networks.tiled_encoder import Carriers, LocalGain, render


class TiledNetwork(Network):
    """The last `config.pilots` carriers are always added with a plus sign."""

    reads_rectified: ClassVar[bool] = True

    def setup(self) -> None:
        self.carriers = Carriers(self.config)
        self.gain = LocalGain()
        self.front = Front(self.config, self.dtype)
        self.head = Head(self.config)

    def uncapped_residual(self, covers: jax.Array, signs: jax.Array) -> jax.Array:
        signs = jnp.pad(signs, ((0, 0), (0, self.config.pilots)), constant_values=1)
        gain = self.gain(covers) if self.config.local_gain else jnp.ones_like(covers[..., :1])
        return render(jnp.tensordot(signs, self.carriers(), 1), gain, self.config.psnr)

    def decode(self, images: jax.Array, visible: jax.Array) -> jax.Array:
        folded = (fold(part, self.config.tile_size // 2) for part in self.front(images, visible))
        evidence = Evidence(*(part.reshape(-1, self.config.views, *part.shape[1:]).mean(1) for part in folded))
        return self.head(evidence, self.carriers(), jnp.ones(self.config.pilots))
