"""Pure functions on arrays. Nothing here imports torch."""
