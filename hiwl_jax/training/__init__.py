"""Both stages of HiWL training."""

from hiwl_jax.training.config import TrainingConfig
from hiwl_jax.training.data import open_source
from hiwl_jax.training.loop import train
from hiwl_jax.training.presets import PRESETS

__all__ = ["PRESETS", "TrainingConfig", "open_source", "train"]
