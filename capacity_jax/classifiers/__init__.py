"""Classifiers: the wrapper for any model, its data and wiring, and the reference networks."""
