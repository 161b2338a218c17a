"""The parts of `keepsight evaluate`."""
