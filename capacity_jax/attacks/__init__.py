"""Ways to remove a mark. Learning rates are shares of each kernel's RMS."""

from capacity_jax.attacks import cheapest_bits, compression, fine_tuning, permutation
from capacity_jax.attacks.base import Attack

_SWEEP = 0.001, 0.003, 0.01, 0.03

ATTACKS = {
    "fine-tuning": Attack(fine_tuning.fine_tune, _SWEEP[1:]),
    "neuron-pruning": Attack(compression.prune_neurons),
    "weight-pruning": Attack(compression.prune_weights),
    "quantisation": Attack(compression.quantise),
    "permutation": Attack(permutation.permute),
    "overwriting": Attack(fine_tuning.overwrite, _SWEEP[1:]),
    "adversarial-overwriting": Attack(fine_tuning.overwrite_adversarially, _SWEEP, needs_key=True),
    "cheapest-bits": Attack(cheapest_bits.flip_cheapest_bits, _SWEEP[:3], needs_key=True),
}
