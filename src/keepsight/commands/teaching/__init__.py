"""The parts of `keepsight teach`."""
