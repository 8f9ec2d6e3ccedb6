"""F_a of Eq. 5."""

import flax.linen as nn
import jax


class Discriminator(nn.Module):
    """Convolutions and a mean. Returns a logit for each image, positive where it takes the image for unmarked."""

    width: int
    depth: int

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        features = 2 * images - 1
        for _ in range(self.depth):
            features = nn.leaky_relu(
                nn.Conv(self.width, (3, 3), kernel_init=nn.initializers.he_normal())(features), 0.2
            )
        return nn.Dense(1)(features.mean((1, 2)))[:, 0]
