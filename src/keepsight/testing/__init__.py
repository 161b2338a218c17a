"""The contract that every method must meet, on tiny models and with no network. See docs/new-method.md."""

from keepsight.testing.checking import check_method, own_methods

__all__ = ["check_method", "own_methods"]
