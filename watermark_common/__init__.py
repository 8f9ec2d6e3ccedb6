"""Plumbing for `hiwl_jax` and `capacity_jax`: settings, launchers and checkpoints. Not a public API."""
