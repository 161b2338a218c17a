"""The `zero_shot` and `features` stages."""

from keepsight.scenarios.encoding import features, zero_shot

__all__ = ["features", "zero_shot"]
