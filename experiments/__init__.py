"""The experiments behind the published results. They run from a clone, and are not installed.

Each `hiwl_*.py` and `capacity_*.py` is a launcher: `python -m experiments.NAME --help`.
"""
