"""The spread mark on real models from the Hugging Face Hub, run in PyTorch."""
