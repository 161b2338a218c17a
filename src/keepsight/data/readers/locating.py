"""Find the images that a table or a split file names."""

import posixpath
from collections.abc import Sequence
from functools import cache
from pathlib import Path, PurePosixPath

from keepsight.artifacts.images import Blob
from keepsight.data.readers.listing import children, nfc, split_in_path
from keepsight.errors import KeepsightError, brief

_PROBES = 20


def locate(index: Path, paths: Sequence[str], home: Path | None = None) -> list[tuple[str, Blob]]:
    """Each image's name and bytes. Paths start at `home`, by default the index's folder, or at a folder inside it."""
    home = home or index.parent
    cleaned = [posixpath.normpath(path.replace("\\", "/")) for path in paths]
    finder = _Finder()
    probes = cleaned[:: max(1, len(cleaned) // _PROBES)]
    bases = [home, *(path for path in children(home) if path.is_dir())]
    bases += [
        path for base in bases[1:] if base.name.casefold() == "images" for path in children(base) if path.is_dir()
    ]
    hits = [sum(finder.find(base, path) is not None for path in probes) for base in bases]
    best = [base for base, count in zip(bases, hits, strict=True) if count == max(hits)]
    best = [base for base in best if base.parent not in best]
    if len(best) > 1:
        split = split_in_path(index, home)  # train.csv belongs to train/
        matching = [base for base in best if split and split_in_path(base, home) == split]
        if len(matching) != 1:
            folders = brief(base.name for base in best)
            raise KeepsightError(f"The paths in {index.name} fit several folders ({folders}). Start them with one.")
        best = matching

    files = [finder.find(best[0], path) for path in cleaned]
    if missing := [path for path, file in zip(paths, files, strict=True) if file is None]:
        raise KeepsightError(f"{index.name} names {len(missing)} file(s) that are not in its folder: {brief(missing)}")
    # An absolute path would put this machine into the shards.
    return [
        (nfc(file.relative_to(home).as_posix() if file.is_relative_to(home) else "/".join(file.parts[-2:])), Blob(file))
        for file in files
        if file
    ]


class _Finder:
    """Matches names as Windows and macOS do, where a table's letter case and accents may differ from the disk's."""

    def __init__(self) -> None:
        self._names = cache(self._list)

    def find(self, base: Path, path: str) -> Path | None:
        found = base
        for part in PurePosixPath(path).parts:
            options = self._names(found).get(nfc(part).casefold(), [])
            found = found / (options[0] if len(options) == 1 else part)
        return found if found.is_file() else None

    @staticmethod
    def _list(folder: Path) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for child in folder.iterdir() if folder.is_dir() else ():
            names.setdefault(nfc(child.name).casefold(), []).append(child.name)
        return names
