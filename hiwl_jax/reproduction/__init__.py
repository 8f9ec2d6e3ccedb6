"""The tables and figures of the HiWL paper."""
