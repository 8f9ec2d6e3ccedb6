"""Table 4: the time to load, mark and save one PNG file. Run it on an idle machine."""

import functools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import jax
import numpy as np

from experiments.hiwl import published
from experiments.hiwl.peers import Peer
from experiments.hiwl.study import OURS, Study
from hiwl_jax.model import Model
from hiwl_jax.networks import build_network
from hiwl_jax.pixels import add_split, split_residual
from watermark_common.io.tables import markdown

_PHASES = "load", "mark", "save"


def _microseconds(mark: Callable[[np.ndarray], Any], covers: np.ndarray, count: int) -> dict[str, float]:
    """Each phase's median, after one file that may compile."""
    laps = []
    with tempfile.TemporaryDirectory() as folder:
        source, target = (str(Path(folder, name)) for name in ("cover.png", "marked.png"))
        for index in range(1 + count):
            cv2.imwrite(source, covers[index % len(covers)])
            times = [time.perf_counter()]
            image = np.asarray(cv2.imread(source))
            times.append(time.perf_counter())
            image = mark(image)
            times.append(time.perf_counter())
            cv2.imwrite(target, image)
            laps.append(np.diff([*times, time.perf_counter()]))
    return dict(zip(_PHASES, (1e6 * np.median(laps[1:], 0)).tolist(), strict=True)) | {"side": covers.shape[1]}


def _encoder_operations(model: Model, cover: np.ndarray, bits: np.ndarray) -> float:
    encode = jax.jit(functools.partial(build_network(model.config).apply, method="residual"))
    costs: Any = encode.lower(model.params, cover[None] / 255, 2.0 * bits[None] - 1).compile().cost_analysis()
    return costs["flops"]


def _measure(name: str, study: Study) -> dict[str, Any]:
    count, method, bits = study.settings.timed_images, study.method(name), study.messages(1, name)[0]
    covers = study.covers("coco", count, name)
    if isinstance(method, Peer):
        return {name: _microseconds(lambda image: method.embed(image, bits), covers, count)}
    parts = split_residual(method.residual(bits))
    single_shot = _microseconds(lambda image: add_split(image, *parts), covers, count)
    latent = _microseconds(lambda image: add_split(image, *split_residual(method.residual(bits, image))), covers, count)
    return {
        f"{OURS}, single-shot": single_shot | {"operations": 2 * covers[0].size},
        f"{OURS}, latent": latent | {"operations": _encoder_operations(method, covers[0], bits)},
    }


def measure(study: Study) -> dict[str, Any]:
    """Table 4: each method's time to load, mark and save a picture."""
    data: dict[str, Any] = {}
    for name in (OURS, *study.settings.peer_names):
        part = f"{name}/timing-{study.settings.timed_images}"
        data |= study.ledger.keep(part, functools.partial(_measure, name, study))
    return data


def table(data: dict[str, Any]) -> str:
    """Table 4 as Markdown, above the paper's rows."""
    rows = []
    for name, row in data.items():
        counted = f"{row['operations'] / 1e6:,.2f}" if "operations" in row else ""
        rows.append([name, row["side"], counted, *(f"{row[phase]:,.0f}" for phase in _PHASES)])
    for name, (operations, *times) in published.TABLE_4.items():
        rows.append([f"{name} (quoted)", 128, f"{operations:,.2f}", *(f"{each:,.0f}" for each in times)])
    caption = "Microseconds a picture. The quoted rows are from a Xeon CPU. Latent includes any transfer to a device."
    return f"{caption}\n\n{markdown(['Method', 'Side', 'Million operations', 'Load', 'Mark', 'Save'], rows)}"
