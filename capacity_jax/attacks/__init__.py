"""Ways to remove a mark, a file for each. Learning rates are shares of each kernel's RMS."""

from capacity_jax.attacks.adversarial_overwriting import overwrite_adversarially
from capacity_jax.attacks.base import Attack
from capacity_jax.attacks.cheapest_bits import flip_cheapest_bits
from capacity_jax.attacks.fine_tuning import fine_tune
from capacity_jax.attacks.neuron_pruning import prune_neurons
from capacity_jax.attacks.overwriting import overwrite
from capacity_jax.attacks.permutation import permute
from capacity_jax.attacks.quantisation import quantise
from capacity_jax.attacks.weight_pruning import prune_weights

_SWEEP = 0.001, 0.003, 0.01, 0.03

ATTACKS = {
    "fine-tuning": Attack(fine_tune, _SWEEP[1:]),
    "neuron-pruning": Attack(prune_neurons),
    "weight-pruning": Attack(prune_weights),
    "quantisation": Attack(quantise),
    "permutation": Attack(permute, has_degrees=False),
    "overwriting": Attack(overwrite, _SWEEP[1:]),
    "adversarial-overwriting": Attack(overwrite_adversarially, _SWEEP, needs_key=True),
    "cheapest-bits": Attack(flip_cheapest_bits, _SWEEP[:3], needs_key=True),
}
