"""The folder of a run without a project. It is laid out as a project is, with neither Git nor DVC."""

import hashlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from keepsight.artifacts.images import BadImageError
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.storage import Format, write_bytes
from keepsight.artifacts.store import stored_names
from keepsight.commands import add
from keepsight.commands.project import params_file, presets, template
from keepsight.commands.project.choice import choice_of
from keepsight.data.catalogue import Catalogue
from keepsight.data.ingest import Choices
from keepsight.data.readers import detection
from keepsight.errors import KeepsightError
from keepsight.params import load
from keepsight.pipeline import release

SOURCES = Format("keepsight-sources", 1)
SOURCES_FILE = "sources.json"  # by dataset, a digest of what was read from its path. It also marks the folder as ours.
DEFAULT_PRESET = "classifier"
_DATASETS = ("downstream", "append", "upstream")


def names_a_path(choices: Mapping[str, Any]) -> bool:
    """Unmistakably: a bare word may also be the name of a stored dataset."""
    return any(_is_path(one) for key in _DATASETS for one in _listed(choices, key))


@contextmanager
def claimed(layout: Layout, choices: Mapping[str, Any]) -> Iterator[None]:
    """For one run at a time, and never a folder that holds something else."""
    root = layout.root
    if root.exists() and not (root / SOURCES_FILE).is_file() and (not root.is_dir() or any(root.iterdir())):
        raise KeepsightError(f"{root} is in use. Give `out` a new or empty folder, or that of an earlier run.")
    for dataset in (one for key in _DATASETS for one in _listed(choices, key)):
        if root.resolve().is_relative_to(Path(dataset).expanduser().resolve()):
            raise KeepsightError(f"{root} lies in the dataset {dataset}. Give `out` a folder outside it.")
    if not (root / SOURCES_FILE).is_file():
        SOURCES.write(root / SOURCES_FILE, {"datasets": {}})
    lock = FileLock(layout.scratch() / "lock")
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise KeepsightError(f"Another run is using {root}. Wait for it, or give `out` another folder.") from error
    try:
        yield
    finally:
        lock.release()


def prepare(layout: Layout, choices: Mapping[str, Any]) -> None:
    """Every call starts from the installed release and its defaults, so no earlier call's choice lingers."""
    from keepsight.commands import use  # imports torch

    values = dict(choices)
    choice_of(values)  # a mistyped option, before any image is read
    for name, content in template.installed().items():
        if name.startswith(("dvc.yaml", "gin/", "params.yaml", "pipeline/", "src/", "stages/")):
            write_bytes(layout.root / name, content)
    params_file.update(layout.params, presets.preset_values(layout, DEFAULT_PRESET))
    for name in set(stored_names(starter := release.starter_data(layout.root))) - set(stored_names(layout.data)):
        with tempfile.TemporaryDirectory(dir=layout.scratch()) as folder:
            layout.data.mkdir(exist_ok=True)
            Path(shutil.copytree(starter / name, Path(folder) / name)).rename(layout.data / name)
    start, scheme, source = str(choices.get("backbone")).partition("local-dir:")
    if scheme:  # the stages run in another folder
        values["backbone"] = f"{start}{scheme}{Path(source).expanduser().resolve()}"
    taken: dict[str, Path] = {}
    for key in _DATASETS:
        if choices.get(key) is not None:
            names = [_stored(layout, one, key == "upstream", taken) for one in _listed(choices, key)]
            values[key] = names[0] if key == "downstream" else names
    use.use(layout, choice_of(values))
    print(use.described(load(layout.params)), file=sys.stderr)


def _listed(choices: Mapping[str, Any], key: str) -> list[Any]:
    value = choices.get(key)
    if isinstance(value, str) and key == "upstream" and not Path(value).expanduser().exists():
        return [part.strip() for part in value.split(",") if part.strip()]
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _is_path(dataset: object) -> bool:
    return isinstance(dataset, os.PathLike) or (isinstance(dataset, str) and bool(re.search(r"[/\\]|^[.~]", dataset)))


def _stored(layout: Layout, dataset: Any, upstream: bool, taken: dict[str, Path]) -> str:
    """A dataset's name. What a path holds is stored first, unless it is as it was last time."""
    path = Path(dataset).expanduser().resolve()
    if not (_is_path(dataset) or path.exists()):
        return str(dataset)
    name = re.sub(r"\W+", "-", path.name.partition(".")[0])[:50].strip("-").lower() or "data"
    if Catalogue(layout.pipeline).find(name) or name in stored_names(release.starter_data(layout.root)):
        name = f"my-{name}"
    while taken.setdefault(name, path) != path:
        name += "-2"
    sources = SOURCES.read(layout.root / SOURCES_FILE)["datasets"]
    found = [_content(path, layout.scratch()), upstream]
    if sources.get(name) != found or name not in stored_names(layout.data):
        _note(layout, sources | {name: None})
        print(add.add(layout, add.Request(name, path, Choices(), test_only=upstream, replace=True)), file=sys.stderr)
        _note(layout, sources | {name: found})
    return name


def _note(layout: Layout, sources: Mapping[str, Any]) -> None:
    SOURCES.write(draft := layout.scratch() / SOURCES_FILE, {"datasets": sources})
    draft.replace(layout.root / SOURCES_FILE)


def _content(path: Path, scratch: Path) -> str:
    """A digest of every image and label. Reading the files takes a fraction of the time that checking them does."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        listing = detection.read(path, Path(folder))
        total = hashlib.sha256(repr(replace(listing, entries=[])).encode())
        for entry in listing.entries:
            total.update(repr([entry.split, entry.label, entry.source, entry.labels, entry.texts, entry.ocr]).encode())
            with suppress(OSError, BadImageError):  # `add` names it
                total.update(entry.blob.read())
    return total.hexdigest()
