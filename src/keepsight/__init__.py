"""Continual learning for vision-language models, with both kinds of forgetting measured."""

import os
import time
from importlib import import_module
from typing import TYPE_CHECKING, Any

from keepsight.errors import KeepsightError

__all__ = ["Classifier", "KeepsightError", "Tagger", "load", "run"]
__version__ = "0.5.0"

_IMPORTED = time.time()
# An operation that Apple's GPUs lack then runs on the CPU. torch reads this only while it is imported.
os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")

# Imported by name, and on first use: every stage runs this file, and must not depend on what these import.
_LATE = {
    "Classifier": "keepsight.inference.classifier",
    "Tagger": "keepsight.inference.tagger",
    "load": "keepsight.inference.model",
    "run": "keepsight.commands.run",
}

if TYPE_CHECKING:
    from keepsight.commands.run import run
    from keepsight.inference.classifier import Classifier
    from keepsight.inference.model import load
    from keepsight.inference.tagger import Tagger
else:

    def __getattr__(name: str) -> Any:
        if name not in _LATE:
            raise AttributeError(f"module 'keepsight' has no attribute '{name}'")
        return getattr(import_module(_LATE[name]), name)
