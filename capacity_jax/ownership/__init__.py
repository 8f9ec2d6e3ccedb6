"""Ownership that holds up: identities, keys, commitments, suspects and verdicts."""
