"""Experiments on pictures: the HiWL paper's tables and figures, the peers from PyPI, and the attack study."""
