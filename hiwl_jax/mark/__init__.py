"""Keyed, checked watermarks on pictures of any size. docs/format.md defines the mark."""
