"""Every stored format, as a typed class. Nothing here imports torch."""
