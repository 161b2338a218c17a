"""What a batch is and how it is scored. A scenario is a package with one module per stage."""

from importlib import import_module
from types import ModuleType


def step(scenario: str, stage: str) -> ModuleType:
    """A stage's body. It is imported alone, so a stage that needs no model does not wait for torch."""
    return import_module(f"{__name__}.{scenario}.{stage}")
