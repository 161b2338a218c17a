"""Keepsight's own method. See docs/methods/keepsight.md."""
