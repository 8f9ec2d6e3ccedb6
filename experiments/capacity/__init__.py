"""The tables and figures of *Revisiting the Information Capacity of Neural Network Watermarks*."""
