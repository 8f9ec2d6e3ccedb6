"""AVIF and HEIC, which put two different codecs into one container, HEIF."""
