"""Weights without code: the files that hold them, read a part at a time. Only Orbax and msgpack load JAX."""
