"""Continual learning for vision-language models, with both kinds of forgetting measured."""

__version__ = "0.1.0"
