"""`make accelerator-check`: compares an accelerator's results with the CPU's, and times every step."""
