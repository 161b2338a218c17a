"""Keep `data/` and `data.dvc` in step.

DVC rewrites data.dvc to match whatever is in data/. Were that done while pinned data is missing,
the project would lose its record of that data. So nothing here goes on until it is all in place.
"""

import json
import shutil
from pathlib import Path

import yaml
from dvc_data.hashfile.build import build
from dvc_data.hashfile.db import HashFileDB
from dvc_objects.fs.local import localfs

from keepsight.errors import KeepsightError
from keepsight.layout import Layout
from keepsight.project.tools import dvc

PIN_FILE = "data.dvc"


def put_in_place(layout: Layout) -> None:
    """Copy the starter data if that is exactly what is pinned. Otherwise fetch what is pinned, or stop."""
    if not (layout.root / PIN_FILE).is_file():
        return
    pinned = yaml.safe_load((layout.root / PIN_FILE).read_bytes())["outs"][0]["md5"]
    starter = layout.root / "starter" / "data"
    if not any(layout.data.glob("*/*")):
        if starter.is_dir() and folder_hash(starter) == pinned:
            shutil.copytree(starter, layout.data, dirs_exist_ok=True)
            dvc(layout.root, "commit", "--force", PIN_FILE)
            return
        try:
            dvc(layout.root, "pull", PIN_FILE)
        except KeepsightError as error:
            raise KeepsightError(
                "data.dvc pins data that is not here, and `dvc pull data.dvc` could not fetch it. Set up the remote."
            ) from error
    if json.loads(dvc(layout.root, "status", "--json", PIN_FILE)) and folder_hash(layout.data) != pinned:
        raise KeepsightError(
            "data/ is not what data.dvc pins. Move any files of your own out of it. Then restore it with "
            "`dvc pull data.dvc` or `dvc checkout data.dvc`, or accept it as it is with `dvc add data`."
        )


def pin(layout: Layout) -> None:
    dvc(layout.root, "add", layout.data.name)


def folder_hash(folder: Path) -> str:
    """The hash that DVC would pin for a folder."""
    _, _, tree = build(HashFileDB(localfs, str(folder)), str(folder), localfs, "md5", dry_run=True)
    return str(tree.hash_info.value)
