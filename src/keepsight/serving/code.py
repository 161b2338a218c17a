"""The code behind a trained method: Keepsight's own, which is installed, and the user's, which travels with it."""

import re
from pathlib import Path

from keepsight.errors import KeepsightError, brief
from keepsight.learning.checkpoint import Checkpoint
from keepsight.project import template
from keepsight.storage import digest, digest_of

_OURS = "keepsight.methods."


def own_files(checkpoint: Checkpoint, source: Path) -> list[Path]:
    """The files of the user's modules, relative to `source`."""
    names = [name for name in checkpoint.code if "/" not in name and not name.startswith(_OURS)]
    return [_file(source, name).relative_to(source) for name in names]


def foreign_statements(checkpoint: Checkpoint) -> list[str]:
    """The lines of its gin settings that would load anything but Keepsight's own methods."""
    statements = re.findall(r"^\s*((?:import|from|include)\b.*)", checkpoint.config, re.MULTILINE)
    return [line for line in statements if not re.fullmatch(rf"import {re.escape(_OURS)}[\w.]+", line)]


def require_known_code(checkpoint: Checkpoint, source: Path) -> None:
    """The installed methods stand in for those of an earlier release, but not for a user's edits of them."""
    changed = {}
    for name, trained in checkpoint.code.items():
        file = _file(template.PACKAGE.parent if name.startswith(_OURS) else source, name)
        if "/" not in name and not (file.is_file() and digest(file) == trained):
            changed[name] = trained
    if changed:
        released = {digest_of(content) for files in template.releases(source.parent) for content in files.values()}
        if edited := [name for name, trained in changed.items() if trained not in released]:
            raise KeepsightError(
                f"This model was trained with another version of {brief(edited, 3)} than would run it. Finish "
                "`dvc repro`. If you edited src/keepsight, also install it: `pip install -e .`."
            )


def _file(source: Path, module: str) -> Path:
    path = source.joinpath(*module.split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
