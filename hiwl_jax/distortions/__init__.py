"""The 18 distortions of the paper's Table 1, differentiable.

Each function takes one float image (H, W, 3) in [0, 1] and a traced strength, so `jax.vmap` gives every image of a
batch its own. `distort` applies a weighted mix of them at random strengths.
"""

from hiwl_jax.distortions.catalogue import CATALOGUE, TABLE_1, Scene
from hiwl_jax.distortions.mix import Draws, Mix, distort, draw, parse_mix

__all__ = ["CATALOGUE", "TABLE_1", "Draws", "Mix", "Scene", "distort", "draw", "parse_mix"]
