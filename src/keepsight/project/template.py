"""The files that a release puts into a project, and the project's record of the release that it has."""

import hashlib
import io
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path

import keepsight
from keepsight.errors import KeepsightError
from keepsight.project.tools import git

# What a project holds beside src/. pyproject.toml puts the same list into the wheel.
TEMPLATE = (
    *(".dvcignore", ".gitattributes", ".gitignore", "LICENSE", "Makefile", "README.md", "constraints.txt"),
    "benchmarks",
    *("docs", "dvc.yaml", "gin", "params.yaml", "pipeline", "pyproject.toml", "stages", "starter", "tests"),
)
RECORD = ".keepsight-release.zip"
FIRST_COMMIT = "Start a Keepsight"  # how the message of a project's first commit begins
PACKAGE = Path(keepsight.__file__).parent
HOME = PACKAGE / "_template" if (PACKAGE / "_template").is_dir() else PACKAGE.parents[1]  # a wheel, or a clone
_LEFT_OUT = {"__pycache__", "_template", ".DS_Store"}

Files = Mapping[str, bytes]  # by path within a project


def installed() -> Files:
    files = {}
    for name, top in {"src/keepsight": PACKAGE, **{name: HOME / name for name in TEMPLATE}}.items():
        for path in sorted([top, *top.rglob("*")]):
            if path.is_file() and not _LEFT_OUT & set(path.relative_to(top).parts):
                files[Path(name, path.relative_to(top)).as_posix()] = path.read_bytes()
    return files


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
        ours = ("src/keepsight/", *(f"{name}/" for name in TEMPLATE))
        found.append({name: comparable(one) for name, one in files.items() if f"{name}/".startswith(ours)})
    return found


def _unzipped(path: Path) -> Files:
    try:
        with zipfile.ZipFile(path) as archive:
            return {name: archive.read(name) for name in archive.namelist() if not name.endswith("/")}
    except zipfile.BadZipFile as error:
        raise KeepsightError(f"{path.name} is damaged. Restore it from Git.") from error
