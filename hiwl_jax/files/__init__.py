"""Marking and reading files on disk: which files, under which payloads, and many at a time."""
