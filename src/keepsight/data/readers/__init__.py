"""Readers for the layouts in which datasets arrive."""
