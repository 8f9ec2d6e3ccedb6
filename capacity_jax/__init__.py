"""Reserved for watermarks in neural networks. It has no API yet."""
