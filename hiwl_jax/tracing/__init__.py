"""Naming the recipient of a leaked copy with the help of its original, even when the mark cannot be read blind."""
