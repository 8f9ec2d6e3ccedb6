"""Compiling what runs only once."""

import functools

import jax

# For drawing initial weights: optimising a copy of the generator for each array takes four times as long as the rest.
jit_for_one_run = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
