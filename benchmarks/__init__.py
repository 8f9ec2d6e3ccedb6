"""Scripts that time the product. None is installed."""
