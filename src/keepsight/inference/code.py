"""The code behind a trained method: Keepsight's own, which is installed, and the user's, which travels with it."""

import re
from pathlib import Path

from keepsight.artifacts.checkpoint import Checkpoint

METHODS = "keepsight.methods."


def own_files(checkpoint: Checkpoint, source: Path) -> list[Path]:
    """The files of the user's modules, relative to `source`."""
    names = [name for name in checkpoint.code if "/" not in name and name.partition(".")[0] != "keepsight"]
    return [file_of(source, name).relative_to(source) for name in names]


def foreign_statements(checkpoint: Checkpoint) -> list[str]:
    """The lines of its gin settings that would load anything but Keepsight's own methods."""
    statements = re.findall(r"^\s*((?:import|from|include)\b.*)", checkpoint.config, re.MULTILINE)
    return [line for line in statements if not re.fullmatch(rf"import {re.escape(METHODS)}[\w.]+", line)]


def file_of(source: Path, module: str) -> Path:
    path = source.joinpath(*module.split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
