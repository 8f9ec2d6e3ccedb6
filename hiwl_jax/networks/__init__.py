"""The encoder, decoder and discriminator, as pure Flax modules.

Images are floats (N, H, W, 3) in [0, 1]. Messages are signs (N, bits), each -1 or 1.
"""

from hiwl_jax.networks.base import Architecture, Network, NetworkConfig
from hiwl_jax.networks.deep import DeepNetwork
from hiwl_jax.networks.discriminator import Discriminator
from hiwl_jax.networks.spectral import SpectralNetwork
from hiwl_jax.networks.tiled import TiledNetwork

__all__ = [
    "Architecture",
    "DeepNetwork",
    "Discriminator",
    "Network",
    "NetworkConfig",
    "SpectralNetwork",
    "TiledNetwork",
    "build_network",
]


def build_network(config: NetworkConfig) -> Network:
    return {"tiled": TiledNetwork, "spectral": SpectralNetwork, "deep": DeepNetwork}[config.architecture](config)
