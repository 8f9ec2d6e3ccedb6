"""The whole story on the UCI handwritten digits (Alpaydin and Kaynak) that scikit-learn ships."""

import dataclasses
import importlib.util
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from capacity_jax.attacks.weight_pruning import without_weights
from capacity_jax.estimation.report import table, write_report
from capacity_jax.estimation.running import estimate
from capacity_jax.models.classifier import Classifier
from capacity_jax.models.data import Data
from capacity_jax.models.networks import SmallResNet
from capacity_jax.models.training import train_classifier
from capacity_jax.ownership.key import keygen
from capacity_jax.ownership.marking import embed
from capacity_jax.ownership.verification import verify
from capacity_jax.settings import AttackSettings, TrainingSettings
from capacity_jax.tuning import Objective, Tuning, rates

_TEST_EXAMPLES = 500
_TRAINING = TrainingSettings(epochs=20, batch_size=64, shift=0, mirror=False)
_ATTACKS = "fine-tuning", "neuron-pruning", "weight-pruning", "adversarial-overwriting", "cheapest-bits"


def load_digits() -> tuple[Data, Data]:
    """Training and test sets of 8 x 8 grey pictures."""
    if importlib.util.find_spec("sklearn") is None:
        raise ModuleNotFoundError('The digits come with scikit-learn: pip install "hiwl-jax[demo]".')
    from sklearn import datasets

    digits = datasets.load_digits()
    data = Data(np.rint(digits.images[..., None] * (255 / 16)).astype(np.uint8), digits.target)
    order = np.random.default_rng(0).permutation(len(data))
    return data.take(order[_TEST_EXAMPLES:]), data.take(order[:_TEST_EXAMPLES])


def train_on_digits(data: Data, seed: int) -> Classifier:
    return train_classifier(SmallResNet(widths=(32, 64)), data, dataclasses.replace(_TRAINING, seed=seed))


def run_demo(folder: Path) -> Iterator[str]:
    """Yields the story line by line, and draws its plot in `folder`."""
    data, test = load_digits()

    def accuracy(model: Classifier) -> str:
        return f"{test.right(model).mean():.1%} accurate"

    clean = train_on_digits(data, seed=0)
    yield f"1. Trained a classifier of handwritten digits: {accuracy(clean)}."
    key = keygen(clean, data, "our team", "content")
    yield f"2. Made a key. Before release, we would publish {key.commitment}"
    marked = embed(clean, key, data)
    yield f"3. Marked it with {key.site.length} bits: {accuracy(marked)}."
    held = data.take(np.arange(len(data) // 10))
    *_, stolen = Tuning(Objective(without_weights(marked, 0.3)), held, rates(0.003, 100), 64, np.random.default_rng(0))
    yield f"4. A thief pruned 30% of its weights and fine-tuned it: {accuracy(stolen)}. From its labels alone:"
    yield from (f"   {line}" for line in str(verify(key, stolen.predict, key.commitment)).splitlines())
    innocent = train_on_digits(data, seed=1)
    yield f"5. Someone else trained the same network on the same data: {accuracy(innocent)}."
    yield f"   {verify(key, innocent.predict, key.commitment)}"
    yield "6. How many bits would survive each attack?"
    found = estimate(marked, key, data, test, attacks=_ATTACKS, seeds=1, settings=AttackSettings(steps=100))
    yield from table([found], 0.03)
    write_report(folder, [found], 0.03)
    yield f"Drew {folder / 'capacity.png'}"
