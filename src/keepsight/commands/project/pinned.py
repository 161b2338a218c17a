"""Keep `data/` and `data.dvc` in step.

DVC rewrites data.dvc to match whatever is in data/. Were that done while pinned data is missing,
the project would lose its record of that data. So nothing here goes on until it is all in place.
DVC is imported late, as a run without a project does not need it.
"""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from keepsight.artifacts.layout import Layout
from keepsight.commands.project.tools import dvc
from keepsight.errors import KeepsightError
from keepsight.pipeline import release

PIN_FILE = "data.dvc"


def put_in_place(layout: Layout) -> None:
    """Copy the starter data if that is exactly what is pinned. Otherwise fetch what is pinned, or stop."""
    if not (layout.root / PIN_FILE).is_file():
        return
    pinned = yaml.safe_load((layout.root / PIN_FILE).read_bytes())["outs"][0]["md5"]
    starter = release.starter_data(layout.root)
    if not any(layout.data.glob("*/*")):
        if starter.is_dir() and folder_hash(starter) == pinned:
            shutil.copytree(starter, layout.data, dirs_exist_ok=True)
            with _repository(layout) as repo:
                repo.commit(PIN_FILE, force=True)
            return
        try:
            dvc(layout.root, "pull", PIN_FILE)
        except KeepsightError as error:
            raise KeepsightError(
                "data.dvc pins data that is not here, and `dvc pull data.dvc` could not fetch it. Set up the remote."
            ) from error
    with _repository(layout) as repo:
        differs = bool(repo.status([PIN_FILE]))
    if differs and folder_hash(layout.data) != pinned:
        raise KeepsightError(
            "data/ is not what data.dvc pins. Move any files of your own out of it. Then restore it with "
            "`dvc pull data.dvc` or `dvc checkout data.dvc`, or accept it as it is with `dvc add data`."
        )


def pin(layout: Layout) -> None:
    if layout.has_dvc:
        with _repository(layout) as repo:
            repo.add(layout.data.name)


def folder_hash(folder: Path) -> str:
    """The hash that DVC would pin for a folder."""
    from dvc_data.hashfile.build import build
    from dvc_data.hashfile.db import HashFileDB
    from dvc_objects.fs.local import localfs

    _, _, tree = build(HashFileDB(localfs, str(folder)), str(folder), localfs, "md5", dry_run=True)
    return str(tree.hash_info.value)


@contextlib.contextmanager
def _repository(layout: Layout) -> Iterator[Any]:
    from keepsight.pipeline.with_dvc import repository

    root = layout.root.absolute()
    with contextlib.chdir(root), repository(root) as repo:
        yield repo
