"""Pretrained models: fetching them, running them, and the seams that methods use."""
