"""Measuring a model: bit accuracy under real edits, and image quality."""

from hiwl_jax.evaluation.edits import SUITES
from hiwl_jax.evaluation.report import format_table, write_report
from hiwl_jax.evaluation.scores import evaluate, load_covers, mark, random_messages

__all__ = [
    "SUITES",
    "evaluate",
    "format_table",
    "load_covers",
    "mark",
    "random_messages",
    "write_report",
]
