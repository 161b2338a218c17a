"""The code that prepares images, as a zip file that a server can import without Keepsight."""

import zipfile
from pathlib import Path

from keepsight.artifacts.bundle import PREPARATION_FILE
from keepsight.home import PACKAGE

_NAME = "keepsight_preparation"  # its own, so that it can stand beside an installed Keepsight


def write(folder: Path) -> None:
    modules = {"__init__.py": "from keepsight.pictures.preparation import Preparation\n"}
    for path in (PACKAGE / "errors.py", *sorted(PACKAGE.glob("pictures/*.py"))):
        modules[path.relative_to(PACKAGE).as_posix()] = path.read_text(encoding="utf-8")
    with zipfile.ZipFile(folder / PREPARATION_FILE, "w") as archive:
        for name, source in modules.items():
            member = zipfile.ZipInfo(f"{_NAME}/{name}")  # dated 1980, so that an export is always the same bytes
            archive.writestr(member, source.replace("from keepsight.", f"from {_NAME}."))
