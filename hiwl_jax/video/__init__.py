"""Clips. Every frame carries the picture mark, in a place that follows the scene. Only `kinds` works without PyAV."""
