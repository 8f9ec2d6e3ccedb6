import functools

import flax.linen as nn
import pytest

from capacity_jax import EmbedSettings, GeneratorSettings, embed, keygen
from capacity_jax.demo import load_digits, train_on_digits
from capacity_jax.models.training import train_classifier
from capacity_jax.settings import TrainingSettings


class Perceptron(nn.Module):
    classes: int = 10

    @nn.compact
    def __call__(self, images, train=False):
        x = images.reshape(len(images), -1)
        for width in (192, 96):
            x = nn.relu(nn.Dense(width)(x))
        return nn.Dense(self.classes)(x)


@pytest.fixture(scope="session")
def digits():
    return load_digits()[0]


@pytest.fixture(scope="session")
def test_digits():
    return load_digits()[1]


@pytest.fixture(scope="session")
def perceptron(digits):
    @functools.cache
    def train(seed=0, classes=10):
        data = type(digits)(digits.inputs, digits.labels % classes)
        return train_classifier(Perceptron(classes), data, TrainingSettings(shift=0, mirror=False, seed=seed))

    return train


@pytest.fixture(scope="session")
def clean(perceptron):
    return perceptron()


@pytest.fixture(scope="session")
def innocent(perceptron):
    return perceptron(seed=1)


@pytest.fixture(scope="session")
def resnet(digits):
    return train_on_digits(digits, seed=0)


@pytest.fixture(scope="session")
def owned(clean, digits):
    """A key and its marked model, for a scheme."""

    @functools.cache
    def mark(scheme, smooth="auto"):
        generator = GeneratorSettings(samples=200, steps=150) if smooth == "keys" else None
        key = keygen(clean, digits, "Zoë", scheme, length=128, rounds=20, generator=generator, secret=bytes(32))
        return key, embed(clean, key, digits, EmbedSettings(smooth=smooth, draws=2))

    return mark
