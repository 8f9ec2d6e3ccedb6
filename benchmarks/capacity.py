"""Times MROV and Algorithm 1 beside plain PyTorch loops on the same network. Run it on an idle machine.

pip install torch
python benchmarks/capacity.py --checkpoint=runs/cifar --data=tfds:cifar10:train --test_data=tfds:cifar10:test
"""

import functools

import jax
import numpy as np
import torch
from absl import flags
from timing import milliseconds, peak_gigabytes
from torch import nn

import capacity_jax
from capacity_jax import Classifier, Data, Key
from capacity_jax.mrov.voting import read_signs
from experiments.launch import launch

CHECKPOINT = flags.DEFINE_string("checkpoint", "runs/cifar", "A trained SmallResNet.")
DATA = flags.DEFINE_string("data", "tfds:cifar10:train", "Its training data.")
TEST_DATA = flags.DEFINE_string("test_data", "tfds:cifar10:test", "The data that measures accuracy.")
FIT = flags.DEFINE_string(
    "fit", None, "Instead, fit G at Q = 10,000 and L = 2,048 for this scheme, and show the memory."
)
_RATE = 0.003
_TURNS = 3  # The two take turns, since a shared machine's speed drifts.


class TorchResNet(nn.Module):
    def __init__(self, model: Classifier) -> None:
        super().__init__()
        params, statistics, self.layers = model.params["params"], model.params["batch_stats"], nn.ModuleList()
        for index in range(5):
            kernel = torch.tensor(np.array(params[f"Conv_{index}"]["kernel"])).permute(3, 2, 0, 1)
            conv = nn.Conv2d(kernel.shape[1], len(kernel), kernel.shape[2], 1 if index else 2, 1, bias=False)
            norm = nn.BatchNorm2d(len(kernel)).requires_grad_(False)
            conv.weight.data.copy_(kernel)
            values = params[f"BatchNorm_{index}"] | statistics[f"BatchNorm_{index}"]
            for theirs, ours in (
                ("weight", "scale"),
                ("bias", "bias"),
                ("running_mean", "mean"),
                ("running_var", "var"),
            ):
                getattr(norm, theirs).data.copy_(torch.tensor(np.array(values[ours])))
            self.layers.append(nn.Sequential(conv, norm, nn.ReLU()))
        self.head = nn.Linear(128, 10)
        self.head.weight.data.copy_(torch.tensor(np.array(params["Dense_0"]["kernel"])).T)
        self.head.bias.requires_grad_(False).copy_(torch.tensor(np.array(params["Dense_0"]["bias"])))
        self.eval()

    def forward(self, images: np.ndarray) -> torch.Tensor:
        x = self.layers[0](torch.tensor(images).permute(0, 3, 1, 2) * (4 / 255) - 2)
        for index in (1, 3):
            x = self.layers[index](nn.functional.max_pool2d(x, 2))
            x = x + self.layers[index + 1](x)
        return self.head(x.mean((2, 3)))


def _torch_vote(kernel: torch.Tensor, matrix: torch.Tensor, sigma: float) -> torch.Tensor:
    """It perturbs only the layer that holds the bits."""
    rounds = [matrix @ (kernel + sigma * torch.randn_like(kernel)).mean(-1).ravel() > 0 for _ in range(100)]
    return torch.stack(rounds).sum(0) > 50


def _torch_curve(model: Classifier, key: Key, data: Data, test: Data, steps: list[int]) -> list[tuple[float, float]]:
    """Adversarial overwriting with our batch sizes. It measures after these `steps`, and ends at the last."""
    network, scheme, rng, points = TorchResNet(model), key.scheme, np.random.default_rng(0), []
    triggers, answers = np.array(scheme.probes), torch.tensor(scheme.answers(rng.random(scheme.length) < 0.5))
    optimizer = torch.optim.Adam([each for each in network.parameters() if each.requires_grad], 5e-4)
    for step in range(steps[-1] + 1):
        if step:
            rows, units = rng.integers(len(data) // 10, size=64), rng.integers(scheme.units, size=32)
            loss = nn.functional.cross_entropy(network(data.inputs[rows]), torch.tensor(data.labels[rows]).long())
            optimizer.zero_grad()
            (
                loss + 0.1 * nn.functional.cross_entropy(network(triggers[units.tolist()]), answers[units.tolist()])
            ).backward()
            optimizer.step()
        if step in steps:
            with torch.no_grad():
                labels = torch.cat(
                    [network(batch).argmax(-1) for batch in np.array_split(test.inputs, len(test) // 250)]
                )
                errors = scheme.read(network(triggers).argmax(-1).numpy()) != key.message
            points.append((errors.mean(), np.mean(labels.numpy() == test.labels)))
    return points


def main() -> None:
    clean = capacity_jax.load_model(CHECKPOINT.value, capacity_jax.SmallResNet())
    data, test = capacity_jax.load_data(DATA.value), capacity_jax.load_data(TEST_DATA.value)
    if FIT.value:
        if FIT.value in ("uchida", "stdm"):  # The small network holds at most 1,980 of their bits.
            network = capacity_jax.ResNet50()
            clean = Classifier(network.apply, jax.jit(network.init)(jax.random.key(0), data.sample / 255))
        options = {"length": 2048, "generator": capacity_jax.GeneratorSettings()}
        time = milliseconds(lambda: capacity_jax.keygen(clean, data, "benchmark", FIT.value, **options), repeats=0)  # type: ignore[arg-type]
        print(f"{time / 1e3:.0f} s, and {peak_gigabytes():.2f} GB at the peak")
        return
    with torch.no_grad():
        np.testing.assert_allclose(TorchResNet(clean)(test.inputs[:9]), clean.logits(test.inputs[:9]), atol=1e-3)

    key = capacity_jax.keygen(clean, data, "our team", "uchida")
    marked = capacity_jax.embed(clean, key, data)
    kernel, matrix = (
        torch.tensor(np.array(each)) for each in (marked.kernels[key.site.layers[0].name], *key.scheme.probes)
    )
    theirs = milliseconds(_torch_vote, kernel, matrix, key.sigma)
    vote = milliseconds(read_signs, key.scheme, marked, key.noise("weights"), repeats=20)
    whole = milliseconds(lambda: capacity_jax.verify(key, marked, key.commitment, vote="weights"), repeats=20)
    print(f"MROV: PyTorch {theirs:.1f} ms, ours {vote:.2f} ms ({theirs / vote:.0f}x), a whole verdict {whole:.1f} ms")

    key = capacity_jax.keygen(clean, data, "our team", "content")
    marked = capacity_jax.embed(clean, key, data)

    steps: list[int] = []

    def curve() -> None:
        attacks = ["adversarial-overwriting"]
        found = capacity_jax.estimate(marked, key, data, test, attacks=attacks, seeds=1, learning_rates=[_RATE])
        steps[:] = (point.step for point in found.points)

    once = functools.partial(milliseconds, repeats=0)
    first = once(curve)
    turns = [(once(curve), once(_torch_curve, marked, key, data, test, steps)) for _ in range(_TURNS)]
    ours, theirs = np.median(turns, 0)
    print(f"Algorithm 1, with {steps[-1]} steps and {len(steps)} passes over the test data:")
    print(f"  PyTorch {theirs / 1e3:.1f} s, ours {ours / 1e3:.1f} s ({theirs / ours:.2f}x)")
    print(f"  The ratio in each turn: {', '.join(f'{slow / quick:.2f}' for quick, slow in turns)}")
    print(f"  With compiling, ours takes {first / 1e3:.1f} s")


if __name__ == "__main__":
    launch(main)
