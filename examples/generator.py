"""Marks a generator's batch with an ID for each picture, and finds an ID again after the picture was shared.

The generator is a small random network, so that nothing needs downloading. A diffusion pipeline's floats go in the same
way: with diffusers, `marker.embed(pipeline(prompts, output_type="pt").images, identifiers, verify=False)`.

python -m examples.generator
"""

import io
import uuid

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

import hiwl_jax

SIDE = 512


class Generator(nn.Module):
    """Abstract pictures as floats in [0, 1], each a function of its pixels' positions and of one latent vector."""

    @nn.compact
    def __call__(self, latents: jax.Array) -> jax.Array:
        axis = jnp.linspace(-3, 3, SIDE)
        features = nn.Dense(16)(jnp.stack(jnp.meshgrid(axis, axis), -1)) + nn.Dense(16)(latents)[:, None, None]
        for _ in range(3):
            features = nn.Dense(16)(jnp.sin(2 * features))
        return nn.sigmoid(2 * nn.Dense(3)(features))


def main() -> None:
    latents = jax.random.normal(jax.random.key(0), (4, 8))
    pictures, _ = jax.jit(Generator().init_with_output)(jax.random.key(1), latents)

    marker = hiwl_jax.Watermarker(b"an example, not a secret")
    identifiers = [uuid.uuid4() for _ in latents]
    marked = marker.embed(pictures, identifiers, verify=False)  # A picture that was just made has no earlier mark.
    print(f"Marked {marked.dtype} {marked.shape}. The third has the ID {identifiers[2]}")

    shared = io.BytesIO()
    Image.fromarray(np.rint(255 * np.asarray(marked[2])).astype(np.uint8)).save(shared, "JPEG", quality=85)
    print(f"As a JPEG, it reads {marker.read(shared.getvalue()).payload}")


if __name__ == "__main__":
    main()
