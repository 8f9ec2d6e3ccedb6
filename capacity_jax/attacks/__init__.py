"""Ways to remove a mark, a file for each. Learning rates are shares of each kernel's RMS."""

import functools

from capacity_jax.attacks.adversarial_overwriting import overwrite_adversarially
from capacity_jax.attacks.base import Attack
from capacity_jax.attacks.centring import centre
from capacity_jax.attacks.cheapest_bits import flip_cheapest_bits
from capacity_jax.attacks.distillation import distil
from capacity_jax.attacks.fine_tuning import fine_tune
from capacity_jax.attacks.low_rank_refit import refit_at_low_rank
from capacity_jax.attacks.merging import merge
from capacity_jax.attacks.neuron_pruning import prune_neurons
from capacity_jax.attacks.overwriting import overwrite
from capacity_jax.attacks.permutation import permute
from capacity_jax.attacks.quantisation import quantise
from capacity_jax.attacks.weight_pruning import prune_weights
from capacity_jax.import_paths import import_object

_SWEEP = 0.001, 0.003, 0.01, 0.03

ATTACKS = {
    "fine-tuning": Attack(fine_tune, _SWEEP[1:]),
    "neuron-pruning": Attack(prune_neurons),
    "weight-pruning": Attack(prune_weights),
    "quantisation": Attack(quantise),
    "permutation": Attack(permute, has_degrees=False),
    "centring": Attack(centre, has_degrees=False),
    "low-rank-refit": Attack(refit_at_low_rank),
    "merging": Attack(merge),
    "distillation": Attack(distil, _SWEEP[-1:]),
    "overwriting": Attack(overwrite, _SWEEP[1:]),
    "adversarial-overwriting": Attack(overwrite_adversarially, _SWEEP, needs_key=True),
    "cheapest-bits": Attack(flip_cheapest_bits, _SWEEP[:3], needs_key=True),
}


@functools.cache
def _imported(path: str) -> Attack:
    found = import_object(path)
    if not isinstance(found, Attack) and not callable(found):
        raise ValueError(f"{path} is a {type(found).__name__}; expected an Attack, or a function of a Situation.")
    return found if isinstance(found, Attack) else Attack(found)


def find_attack(name: str) -> Attack:
    """The attack of this name, or a user's own at the import path `module:name`."""
    if ":" not in name and name not in ATTACKS:
        raise ValueError(f"There is no attack {name!r}; expected one of {', '.join(ATTACKS)}, or module:name.")
    return ATTACKS.get(name) or _imported(name)
