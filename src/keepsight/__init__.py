"""Continual learning for vision-language models, with both kinds of forgetting measured."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from keepsight.errors import KeepsightError

if TYPE_CHECKING:
    from keepsight.serving.model import Model

__all__ = ["KeepsightError", "load"]
__version__ = "0.3.0"


def load(folder: str | os.PathLike[str], trust_code: bool = False) -> "Model":
    """The model that `keepsight export` wrote. `trust_code` allows a method of the exporter's own to run."""
    from keepsight.serving.bundle import Bundle
    from keepsight.serving.model import Model  # imports torch, which most commands never need

    return Model(Bundle.of_export(Path(folder).expanduser()), trust_code)
