import numpy as np
from skimage import data

import hiwl_jax
from experiments.hiwl import attacks


def test_the_study_counts_a_copied_mark_and_an_erased_one(monkeypatch):
    monkeypatch.setattr(attacks, "GAINS", (1.0,))
    monkeypatch.setattr(attacks, "GHOST_PSNRS", ())
    monkeypatch.setattr(attacks, "_RECIPIENTS", attacks._RECIPIENTS[:4])
    covers = np.stack([each[:300, 100:400] for each in (data.astronaut(), data.chelsea(), data.coffee())])
    result = attacks.measure_attacks(hiwl_jax.load("photo"), bytes(range(32)), covers)
    subtraction, averaging, folding = result["attacks"]
    assert (result["read_unattacked"], subtraction["called_copied"], subtraction["accepted"]) == (3, 3, 0)
    assert folding["erased"] > averaging["erased"]
    assert (folding["traced"], folding["innocents"]) == (3, 0)
