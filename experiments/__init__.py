"""absl launchers. Run one as `python -m experiments.NAME --help`."""
