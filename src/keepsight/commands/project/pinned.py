"""Keep `data/` and `data.dvc` in step.

DVC rewrites data.dvc to match whatever is in data/. Were that done while pinned data is missing,
the project would lose its record of that data. So nothing here goes on until it is all in place.
DVC is imported late, as a run without a project does not need it.
"""

import contextlib
import io
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ruamel.yaml import YAML
from yaml import YAMLError

from keepsight import yaml_reader
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.store import own_files, stored_names
from keepsight.commands.project.locking import commit, drafting, locked
from keepsight.commands.project.tools import dvc
from keepsight.errors import KeepsightError
from keepsight.pipeline import data_damage, data_pin, release
from keepsight.pipeline.fingerprints import recorded

if TYPE_CHECKING:
    from keepsight.pipeline.with_dvc import DataCache, Files

PIN_FILE = "data.dvc"
_LATER_STARTERS = ("clipart-questions",)  # a project of a release up to 0.4.0 pins the starter data without them


def put_in_place(layout: Layout, replacing: str | None = None) -> None:
    """Copy the starter data if that is exactly what is pinned. Otherwise fetch what is pinned, or stop.

    The dataset that the caller is `replacing` may be damaged.
    """
    with locked(layout):
        if not (layout.root / PIN_FILE).is_file():
            return
        pinned = _pinned_hash(layout)
        with _data_cache(layout) as cache:
            if not cache.files(layout.data):
                _fetch(layout, cache, pinned)
            if cache.hash_of(cache.files(layout.data)) != pinned and not _is_only_damaged(layout, pinned, replacing):
                raise data_pin.not_pinned(layout)


def _is_only_damaged(layout: Layout, pinned: str, dataset: str | None) -> bool:
    """Whether that dataset is damaged, and no other is known to differ from the pin."""
    if dataset is None or not (damaged := data_damage.damaged(layout, pinned)):
        return False
    return all(path.partition("/")[0] == dataset for path in data_damage.differing(layout, pinned) or damaged)


def copy_starters(layout: Layout, names: list[str]) -> None:
    starter = release.starter_data(layout.root)
    with drafting(layout) as drafts:
        pin(layout, {name: Path(shutil.copytree(starter / name, drafts / name)) for name in names})


def pin(layout: Layout, drafts: Mapping[str, Path] | None = None, without: Sequence[str] = ()) -> None:
    """Pin data/, with each draft moved in as the dataset of its name, and the datasets `without` removed.

    `dvc add` needs the files in place, and then rewrites data.dvc in place. Here the long work of hashing and caching
    comes first, and data/ and data.dvc then change together.
    """
    drafts = {name: draft.absolute() for name, draft in (drafts or {}).items()}
    replaced = {**drafts, **dict.fromkeys(without)}
    change: dict[str, bytes | Path | None] = {f"{layout.data.name}/{name}": new for name, new in replaced.items()}
    if not layout.has_dvc:
        commit(layout, change)
        return
    layout = Layout(layout.root.absolute())
    with locked(layout), _data_cache(layout) as cache, cache.writing():
        files = {parts: path for parts, path in cache.files(layout.data).items() if parts[0] not in replaced}
        for name, draft in drafts.items():
            arriving = cache.files(draft, name)
            if hidden := sorted(own_files(draft) - {parts[1] for parts in arriving}):
                raise KeepsightError(
                    f".dvcignore hides data/{name}/{hidden[0]} from DVC. Change that rule or the name."
                )
            files |= arriving
        change[PIN_FILE] = _pin_content(layout, cache, files)
        commit(layout, change)
        cache.stage_if_asked(PIN_FILE)


def folder_hash(folder: Path) -> str:
    """The hash that DVC would pin for a folder at the top of a project, under that project's .dvcignore rules."""
    with _data_cache(Layout(folder.parent)) as cache:
        return cache.hash_of(cache.files(folder))


def _fetch(layout: Layout, cache: "DataCache", pinned: str) -> None:
    starter = release.starter_data(layout.root)
    for lacking in ((), _LATER_STARTERS):
        files = {parts: path for parts, path in cache.files(starter).items() if parts[0] not in lacking}
        if cache.hash_of(files) == pinned:
            copy_starters(layout, [name for name in stored_names(starter) if name not in lacking])
            return
    try:
        dvc(layout.root, "pull", PIN_FILE)
    except KeepsightError as error:
        raise KeepsightError(
            "data.dvc pins data that is not here, and `dvc pull data.dvc` could not fetch it. Set up the remote."
        ) from error


def _pin_content(layout: Layout, cache: "DataCache", files: "Files") -> bytes:
    """Cache the files. The pin is as DVC writes it, with the comments and whatever else the user has put there."""
    document: Any = {"outs": [{}]}
    if (layout.root / PIN_FILE).is_file():
        _pinned_hash(layout)  # refuses a damaged file
        document = YAML().load(layout.root / PIN_FILE)
    entry, md5 = document["outs"][0], cache.store(files)
    if "files" in entry:  # they have their version ids in a version-aware remote, and the unchanged ones keep those
        pushed = {(file["relpath"], file["md5"]): file for file in entry["files"]}
        entry["files"] = [pushed.get((file["relpath"], file["md5"]), file) for file in cache.listing(files)]
    else:
        size = sum(path.stat().st_size for path in files.values())
        entry.update(md5=md5, size=size, nfiles=len(files))
    entry.update(hash="md5", path=layout.data.name)
    content = io.BytesIO()
    YAML().dump(document, content)
    return content.getvalue()


def _pinned_hash(layout: Layout) -> str:
    with contextlib.suppress(YAMLError, LookupError, TypeError):
        document = yaml_reader.parse((layout.root / PIN_FILE).read_bytes())
        pinned = str(recorded(document["outs"][0]))
        if pinned.endswith(".dir"):
            return pinned
    if damaged := data_damage.damaged(layout, None):
        raise KeepsightError(
            f"data.dvc is damaged, and so is data/{damaged[0]}. Restore both with "
            "`git checkout data.dvc && dvc checkout --force data.dvc`."
        )
    raise KeepsightError(
        "data.dvc is damaged. Restore it with `git checkout data.dvc`, or remove it and pin data/ as it is with "
        "`dvc add data`."
    )


def _data_cache(layout: Layout) -> contextlib.AbstractContextManager["DataCache"]:
    from keepsight.pipeline import with_dvc  # imports DVC

    return with_dvc.data_cache(layout)
