"""The files that a release puts into a project, and the project's record of the release that it has."""

import hashlib
import io
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path

from keepsight.commands.project.tools import git
from keepsight.errors import KeepsightError
from keepsight.pipeline import release

# What a project shares with Keepsight's own repository. pyproject.toml puts the same, and starter/, into the wheel.
TEMPLATE = (".dvcignore", ".gitattributes", ".gitignore", "dvc.yaml", "gin", "params.yaml", "pipeline", "stages")
RECORD = ".keepsight-release.zip"
FIRST_COMMIT = "Start a Keepsight"  # how the message of a project's first commit begins
LIBRARY = "src/keepsight/"
_LEFT_OUT = {"__pycache__", "_template", ".DS_Store"}

Files = Mapping[str, bytes]  # by path within a project


def installed(vendored: bool = False) -> Files:
    """With `vendored`, also the library and the starter data, so that the project needs no installed Keepsight."""
    tops = {name: release.HOME / name for name in TEMPLATE} | {"": release.HOME / "starter/project"}
    if vendored:
        tops |= {LIBRARY: release.PACKAGE, "starter": release.HOME / "starter"}
    files = {}
    for name, top in tops.items():
        for path in sorted([top, *top.rglob("*")]):
            if path.is_file() and not _LEFT_OUT & set(path.relative_to(top).parts):
                files[Path(name, path.relative_to(top)).as_posix()] = path.read_bytes()
    return files | {release.PIN_FILE: release.pin(vendored)}


def comparable(content: bytes) -> bytes:
    """Text as it is. Binary files cannot be merged, so a digest stands for them."""
    return b"\0" + hashlib.sha256(content).digest() if b"\0" in content else content


def record(files: Files) -> bytes:
    """The content of RECORD."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), comparable(content), zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def releases(root: Path) -> list[Files]:
    """The release of a project's last refresh, and the one that `keepsight init` committed, where they are known."""
    found = [_unzipped(root / RECORD)] if (root / RECORD).is_file() else []
    first = (
        git(root, "log", "--max-parents=0", f"--grep=^{FIRST_COMMIT}", "--format=%H").split()
        if (root / ".git").exists()
        else []
    )
    if first:
        with tempfile.TemporaryDirectory() as scratch:
            git(root, "archive", "--output", str(Path(scratch) / "first.zip"), first[0])
            files = _unzipped(Path(scratch) / "first.zip")
        dvcs = (".dvc/", "data.dvc")
        found.append({name: comparable(one) for name, one in files.items() if not name.startswith(dvcs)})
    return found


def _unzipped(path: Path) -> Files:
    try:
        with zipfile.ZipFile(path) as archive:
            return {name: archive.read(name) for name in archive.namelist() if not name.endswith("/")}
    except zipfile.BadZipFile as error:
        raise KeepsightError(f"{path.name} is damaged. Restore it from Git.") from error
