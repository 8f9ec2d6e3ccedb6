"""Measurements of what the library promises, each giving a record that can be saved as JSON."""
