"""Verification in many rounds: MROV and MROV-V."""
