"""Captions, or answers to questions, on a stream of topics."""
