"""The code behind a trained method: Keepsight's own, which is installed, and the user's, which travels with it."""

import re
from pathlib import Path

import keepsight
from keepsight.errors import KeepsightError, brief
from keepsight.learning.checkpoint import Checkpoint
from keepsight.storage import digest

_OURS = "keepsight.methods."


def own_files(checkpoint: Checkpoint, source: Path) -> list[Path]:
    """The files of the user's modules, relative to `source`."""
    names = [name for name in checkpoint.code if "/" not in name and not name.startswith(_OURS)]
    return [_file(source, name).relative_to(source) for name in names]


def foreign_statements(checkpoint: Checkpoint) -> list[str]:
    """The lines of its gin settings that would load anything but Keepsight's own methods."""
    statements = re.findall(r"^\s*((?:import|from|include)\b.*)", checkpoint.config, re.MULTILINE)
    return [line for line in statements if not re.fullmatch(rf"import {re.escape(_OURS)}[\w.]+", line)]


def require_same_code(checkpoint: Checkpoint, source: Path) -> None:
    """A project's model must be run by the code that trained it, or its predictions would not be the pipeline's."""
    installed = Path(keepsight.__file__).parents[1]
    changed = [
        name
        for name, trained in checkpoint.code.items()
        if "/" not in name
        for file in [_file(installed if name.startswith(_OURS) else source, name)]
        if not file.is_file() or digest(file) != trained
    ]
    if changed:
        raise KeepsightError(
            f"This model was trained with another version of {brief(changed, 3)}. After an upgrade, run "
            "`keepsight refresh`; after an edit of src/keepsight, `pip install -e .`; then `dvc repro`."
        )


def _file(source: Path, module: str) -> Path:
    path = source.joinpath(*module.split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
