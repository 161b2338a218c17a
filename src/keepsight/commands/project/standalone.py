"""The folder of a run without a project. It is laid out as a project is, with neither Git nor DVC."""

import hashlib
import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from keepsight.artifacts.images import BadImageError
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.storage import Format, digest, digest_of
from keepsight.artifacts.store import Card, stored_names
from keepsight.commands import add
from keepsight.commands.project import installing, params_file, pinned, presets, set_aside, template
from keepsight.commands.project.choice import choice_of
from keepsight.commands.project.dataset_names import names_for
from keepsight.commands.project.locking import commit, drafting
from keepsight.data.ingest import Choices
from keepsight.data.readers import detection, loose
from keepsight.data.readers.search import Options
from keepsight.errors import KeepsightError
from keepsight.params import load, read_document
from keepsight.pipeline import kept_files, release

SOURCES = Format("keepsight-sources", 1)
# `datasets` has a digest of what was read from each path, and `written` one of each file that a call wrote.
SOURCES_FILE = "sources.json"  # it also marks the folder as ours
DEFAULT_PRESET = "classifier"
_DATASETS = ("downstream", "append", "upstream", "unlabelled", "strangers")
_CHANGES = ("append", "correct", "merge", "rename", "remove", "undo")


def names_a_path(choices: Mapping[str, Any]) -> bool:
    """Unmistakably: a bare word may also be the name of a stored dataset."""
    return any(_is_path(one) for key in _DATASETS for one in _listed(choices, key))


@contextmanager
def claimed(layout: Layout, choices: Mapping[str, Any]) -> Iterator[None]:
    """For one run at a time, and never a folder that holds something else."""
    root = layout.root
    if root.exists() and not (root.is_dir() and _is_free(root)):
        raise KeepsightError(f"{root} is in use. Give `out` a new or empty folder, or that of an earlier run.")
    for dataset in (one for key in _DATASETS for one in _listed(choices, key)):
        if root.resolve().is_relative_to(Path(dataset).expanduser().resolve()):
            raise KeepsightError(f"{root} lies in the dataset {dataset}. Give `out` a folder outside it.")
    root.mkdir(parents=True, exist_ok=True)
    (root / SOURCES_FILE).touch()  # an empty file cannot be cut short
    lock = FileLock(layout.scratch() / "lock")
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise KeepsightError(f"Another run is using {root}. Wait for it, or give `out` another folder.") from error
    try:
        if not (root / SOURCES_FILE).stat().st_size:
            commit(layout, {SOURCES_FILE: SOURCES.content({"datasets": {}})})
        yield
    finally:
        lock.release()


def _is_free(root: Path) -> bool:
    """Whether the folder is empty or an earlier run's. A user may have a file of their own by the marker's name."""
    names, marker = {path.name for path in root.iterdir()}, root / SOURCES_FILE
    if not marker.is_file():
        return not names
    with marker.open("rb") as file:
        start = file.read(100)
    return SOURCES.name.encode() in start if start else names <= {SOURCES_FILE, "tmp"}


def prepare(layout: Layout, choices: Mapping[str, Any]) -> None:
    """A call that says what to learn starts from the defaults. Any other goes on from the folder's params."""
    from keepsight.commands import use  # imports torch

    choice_of(choices)  # a mistyped option, before any image is read
    files = template.installed()
    with drafting(layout) as drafts:
        _install(layout, files)
        if _goes_on(layout, choices):
            present = load(layout.params)
            named = _with_names(layout, choices, present.datasets)
            if choices.get("preset"):
                named["downstream"] = named.get("downstream") or present.downstream
            choice, start = replace(choice_of(named), may_repeat=True), layout.params
        else:
            (start := drafts / layout.params.name).write_bytes(files[layout.params.name])
            start.write_bytes(params_file.updated(start, presets.preset_values(layout, DEFAULT_PRESET)))
            choice = replace(choice_of(_with_names(layout, choices, ())), start_over=True)
        name = layout.params.name
        is_edited = layout.params.is_file() and digest(layout.params) != _noted(layout, "written").get(name)
        if is_edited and start != layout.params:
            kept_files.keep(layout, layout.params)

        def as_ours(content: bytes) -> dict[str, bytes]:
            return _with_note(layout, "written", {name: digest_of(content)})

        said = use.use(layout, choice, start, None if is_edited and start == layout.params else as_ours)
    print(said.removesuffix(use.NEXT_STEP), file=sys.stderr)


def _goes_on(layout: Layout, choices: Mapping[str, Any]) -> bool:
    """The default preset's dataset only stands in for the user's. It never takes the place of what they taught."""
    if not layout.params.is_file():
        return False
    if choices.get("undo"):
        return True
    if choices.get("downstream") is not None or str(choices.get("preset") or DEFAULT_PRESET).lower() != DEFAULT_PRESET:
        return False
    present = read_document(layout.params)
    is_default = present.get("downstream") == presets.preset_values(layout, DEFAULT_PRESET)["downstream"]
    return not is_default or set_aside.has_changes(present) or any(choices.get(key) for key in _CHANGES)


def _install(layout: Layout, files: template.Files) -> None:
    """The release's pipeline and its starter data, where the folder lacks them."""
    change, written = installing.planned(layout, files, _noted(layout, "written"))
    _note(layout, "written", written, change)
    starters = stored_names(release.starter_data(layout.root))
    pinned.copy_starters(layout, [name for name in starters if not (layout.data / name).exists()])


def _with_names(layout: Layout, choices: Mapping[str, Any], in_use: Collection[str]) -> dict[str, Any]:
    """The choices as a project would take them: each path is stored, and its dataset's name stands for it."""
    values = dict(choices)
    start, scheme, source = str(choices.get("backbone")).partition("local-dir:")
    if scheme:  # the stages run in another folder
        values["backbone"] = f"{start}{scheme}{Path(source).expanduser().resolve()}"
    taken: dict[str, Path] = {}
    for key in _DATASETS:
        if choices.get(key) is not None:
            as_tags = key == "append" and _holds_tags(layout, values.get("downstream") or next(iter(in_use), ""))
            names = [_stored(layout, one, key, as_tags, taken, in_use) for one in _listed(choices, key)]
            values[key] = names[0] if key == "downstream" else names
    return values


def _holds_tags(layout: Layout, name: str) -> bool:
    return name in stored_names(layout.data) and Card.load(layout.data / name).kind == "multi-label"


def _listed(choices: Mapping[str, Any], key: str) -> list[Any]:
    value = choices.get(key)
    if isinstance(value, str) and key == "upstream" and not Path(value).expanduser().exists():
        return [part.strip() for part in value.split(",") if part.strip()]
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _is_path(dataset: object) -> bool:
    return isinstance(dataset, os.PathLike) or (isinstance(dataset, str) and bool(re.search(r"[/\\]|^[.~]", dataset)))


def _stored(
    layout: Layout, dataset: Any, role: str, as_tags: bool, taken: dict[str, Path], in_use: Collection[str]
) -> str:
    """A dataset's name. What a path holds is stored first, unless it is as it was last time.

    It takes the place neither of a dataset that is `in_use`, nor of one that `keepsight add` stored.
    """
    path = Path(dataset).expanduser().resolve()
    if not (_is_path(dataset) or path.exists()):
        return str(dataset)
    sources, stored = _noted(layout, "datasets"), stored_names(layout.data)
    upstream, choices = role == "upstream", Choices(no_classes=role in ("unlabelled", "strangers"))
    found = [_content(layout, path, as_tags, choices.no_classes), upstream]
    for name in names_for(layout, path):
        is_there = name in stored and sources.get(name) == found
        may_replace = name not in stored or (name in sources and name not in in_use)
        if (is_there or may_replace) and taken.setdefault(name, path) == path:
            break
    if not is_there:
        _note(layout, "datasets", {name: None})
        request = add.Request(name, path, choices, test_only=upstream, replace=True, expects_tags=as_tags)
        print(add.add(layout, request), file=sys.stderr)
        _note(layout, "datasets", {name: found})
    return name


def _noted(layout: Layout, key: str) -> dict[str, Any]:
    return dict(SOURCES.read(layout.root / SOURCES_FILE).get(key, {}))


def _note(layout: Layout, key: str, entries: Mapping[str, Any], change: Mapping[str, bytes] | None = None) -> None:
    """Add the entries to those under `key`, in one step with a `change` to other files."""
    commit(layout, {**(change or {}), **_with_note(layout, key, entries)})


def _with_note(layout: Layout, key: str, entries: Mapping[str, Any]) -> dict[str, bytes]:
    content = SOURCES.read(layout.root / SOURCES_FILE) | {key: _noted(layout, key) | dict(entries)}
    return {SOURCES_FILE: SOURCES.content(content)}


def _content(layout: Layout, path: Path, as_tags: bool, no_classes: bool) -> str:
    """A digest of every image and label. Reading the files takes a fraction of the time that checking them does."""
    with drafting(layout) as folder:
        if no_classes:
            listing = loose.read(path, folder)
        else:
            listing = detection.read(path, folder, options=Options(expects_tags=as_tags))
        total = hashlib.sha256(repr(replace(listing, entries=[])).encode())
        for entry in listing.entries:
            about = [getattr(entry, field.name) for field in fields(entry) if field.name != "blob"]
            total.update(repr(about).encode())
            with suppress(OSError, BadImageError):  # `add` names it
                total.update(entry.blob.read())
    return total.hexdigest()
