"""The terms of Eq. 6 and Eq. 9."""

import dm_pix
import jax
import jax.numpy as jnp
import optax

from hiwl_jax.colour import RGB_TO_OPPONENT
from hiwl_jax.networks.layers import shrink
from hiwl_jax.training.visibility import Eye, sensitivity, visibility

_ROUGH_ESTIMATE_WEIGHT = 0.3
_HOPELESS_SNR = 0.05  # A reading below this is not worth a steep gradient.
_VISIBILITY_NORM = 12
_USUAL_SENSITIVITY = 2.0


def message_loss(kind: str, estimates: jax.Array, signs: jax.Array) -> jax.Array:
    """Eq. 4 or cross-entropy. The first estimate counts too, because the geometric search relies on it."""

    def loss(logits: jax.Array) -> jax.Array:
        if kind == "mse":
            # The authors' decoder outputs the bit itself; ours outputs its distance from 1/2.
            return jnp.mean((logits - signs / 2) ** 2)
        return optax.sigmoid_binary_cross_entropy(logits, signs > 0).mean()

    return _ROUGH_ESTIMATE_WEIGHT * loss(estimates[0]) + (1 - _ROUGH_ESTIMATE_WEIGHT) * loss(estimates[-1])


def snr_loss(added: jax.Array, subtracted: jax.Array, signs: jax.Array) -> jax.Array:
    """log(1 + 1 / SNR), from the logits (estimates, N, bits) of covers with a residual added, and with it subtracted.

    A faint mark's gradient drowns in its cover's noise. The two readings share that noise, so their difference is the
    signal and their sum is the noise: antithetic sampling.
    """
    signal, noise = (added - subtracted) / 2, (added + subtracted) / 2
    gain = jnp.mean(signal * signs, -1)
    interference = jnp.mean((signal - gain[..., None] * signs) ** 2 + noise**2, -1)
    snr = jax.nn.relu(gain) ** 2 / (interference + 1e-12)
    return jnp.mean(jnp.log1p(1 / (snr + _HOPELESS_SNR)))


def visibility_loss(covers: jax.Array, marked: jax.Array, views: int) -> jax.Array:
    """The square of each picture's most visible spots, as a high norm over its `views` crops.

    Flat ground counts twice over: at full zoom, a pattern in a clear sky shows far more than Butteraugli says.
    """
    eye = Eye.fitted()
    maps = visibility(eye, covers, marked) * sensitivity(eye, covers) / _USUAL_SENSITIVITY
    powers = maps.reshape(len(covers) // views, -1) ** _VISIBILITY_NORM
    return jnp.mean(jnp.mean(powers, 1) ** (2 / _VISIBILITY_NORM))


def ssim_loss(covers: jax.Array, marked: jax.Array) -> jax.Array:
    """The second term of Eq. 3."""
    return 1 - jnp.mean(dm_pix.ssim(covers, marked, precision=jax.lax.Precision.HIGHEST))


def hinge_loss(residuals: jax.Array, targets: jax.Array) -> jax.Array:
    """How far each residual's PSNR, with the noise of rounding to 8 bits, falls short of its target in dB."""
    psnr = -10 * jnp.log10(jnp.mean(residuals**2, (1, 2, 3)) + 1 / 12 / 255**2)
    return jnp.mean(optax.huber_loss(jax.nn.relu(targets - psnr)))


def chroma_loss(residuals: jax.Array) -> jax.Array:
    """The power of the colour that is left when a residual is seen from afar, in levels squared."""
    return jnp.mean((255 * shrink(residuals, 4) @ RGB_TO_OPPONENT[:, 1:]) ** 2)


def discriminator_loss(cover_logits: jax.Array, marked_logits: jax.Array) -> jax.Array:
    """Minus Eq. 5, which the discriminator maximises."""
    return jnp.mean(jax.nn.softplus(-cover_logits) + jax.nn.softplus(marked_logits))


def adversarial_loss(marked_logits: jax.Array) -> jax.Array:
    """The encoder's side of Eq. 5, as -log F_a, whose gradient does not vanish when the discriminator is winning."""
    return jnp.mean(jax.nn.softplus(-marked_logits))
