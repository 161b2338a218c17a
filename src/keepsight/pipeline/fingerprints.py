"""The hashes that DVC gives to a project's files and folders, without the second that it takes to start DVC."""

import hashlib
import io
import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec

from keepsight.artifacts.layout import Layout

IGNORE_FILE = ".dvcignore"
_LARGE = 2**16  # bytes. The hash of a large file is kept on disk, and that of a small one only in this process.
_TICK = 2  # seconds, on the coarsest file system. Two edits of a small file within one tick may leave the same times.
_md5 = partial(hashlib.md5, usedforsecurity=False)

_Rule = tuple[str, bytes]  # a folder, and the content of its .dvcignore
_Rules = tuple[_Rule, ...]  # outermost first


class Fingerprints:
    """Paths have forward slashes, and a relative one starts at the project. A file is read again only if touched."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._root = layout, layout.root

    def of(self, path: str) -> str | None:
        """None if it is not there."""
        hashes = self.of_files([path])
        if not (self._root / path).is_dir():
            return hashes.get(path)
        return _of_folder({file.removeprefix(f"{path}/"): one for file, one in hashes.items()})

    def of_files(self, paths: Iterable[str]) -> dict[str, str]:
        """For each file at or below `paths`."""
        found, learned = {}, False
        settled = time.time() - _TICK
        for file, status in self.statuses(paths).items():
            marks = [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
            if status.st_size < _LARGE:
                is_settled = max(status.st_mtime, status.st_ctime) < settled
                place = os.path.join(self._root, file)  # noqa: PTH118 (a Path is slower)
                found[file] = _remembered_md5(place, *marks) if is_settled else _md5_of_small(place)
                continue
            if self._known.get(file, [])[:-1] != marks:
                self._known[file] = [*marks, md5(self._root / file)]
                learned = True
            found[file] = str(self._known[file][-1])
        if learned:
            self._save()
        return found

    def of_large_files(self, paths: Iterable[str]) -> dict[str, str]:
        """For those at or below `paths` whose hash is kept on disk."""
        return self.of_files(file for file, status in self.statuses(paths).items() if status.st_size >= _LARGE)

    def note_linked(self, files: Iterable[str]) -> None:
        """After the caller has linked these large files, which counts as a touch and changes nothing in them."""
        for file, status in self.statuses(files).items():
            size, written, _, inode, known = self._known.get(file) or [None] * 5
            if (size, written, inode) == (status.st_size, status.st_mtime_ns, status.st_ino):
                self._known[file] = [size, written, status.st_ctime_ns, inode, known]
        self._save()

    def statuses(self, paths: Iterable[str]) -> dict[str, os.stat_result]:
        """The size and times of each file at or below `paths`."""
        found = {}
        for file in self.files(paths):
            with suppress(FileNotFoundError):
                found[file] = os.stat(os.path.join(self._root, file))  # noqa: PTH116, PTH118 (a Path is slower)
        return found

    def files(self, paths: Iterable[str]) -> Iterator[str]:
        """Those at or below `paths`, but for what DVC is told to ignore."""
        for path in paths:
            if (self._root / path).is_file():
                yield path
            elif (self._root / path).is_dir():
                above: list[_Rule] = []
                for folder in reversed(Path(path).parents):
                    above += self._rules(folder.as_posix())
                yield from self._below(path, tuple(above))

    def _below(self, folder: str, rules: _Rules) -> Iterator[str]:
        rules += self._rules(folder)
        for entry in list(os.scandir(self._root / folder)):
            path = f"{folder}/{entry.name}"
            if entry.is_dir(follow_symlinks=False):
                if entry.name not in ("__pycache__", ".git") and not _is_ignored(f"{path}/", rules):
                    yield from self._below(path, rules)
            elif entry.is_file() and not _is_ignored(path, rules):
                yield path

    @cached_property
    def _known(self) -> dict[str, list[object]]:
        """For each large file, its size, times and inode, and then its hash."""
        with suppress(OSError, ValueError):
            return dict(json.loads((self._layout.scratch() / "fingerprints.json").read_bytes()))
        return {}

    def _rules(self, folder: str) -> _Rules:
        file = self._root / folder / IGNORE_FILE
        if not file.is_file():
            return ()
        prefix = "" if folder == "." else f"{folder}/"
        return ((prefix, file.read_bytes()),)

    def _save(self) -> None:
        kept = {file: marks for file, marks in self._known.items() if (self._root / file).exists()}
        with suppress(OSError):  # it only saves time, and the project may be read-only
            draft = self._layout.scratch() / f"fingerprints.{os.getpid()}"
            draft.write_text(json.dumps(kept))
            draft.replace(draft.with_suffix(".json"))


def recorded(entry: Mapping[str, Any]) -> str | None:
    """The hash in an entry of a .dvc or lock file. A push to a version-aware remote lists a folder's files instead."""
    if "files" in entry:
        return _of_folder({file["relpath"]: file["md5"] for file in entry["files"]})
    return str(entry["md5"]) if "md5" in entry else None


def _of_folder(hashes: Mapping[str, str]) -> str:
    listing = [{"md5": hashes[file], "relpath": file} for file in sorted(hashes)]
    return _md5(json.dumps(listing).encode()).hexdigest() + ".dir"


def md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, _md5).hexdigest()


def _md5_of_small(path: str) -> str:
    """`md5` spends more on its buffers than on a small file."""
    with io.FileIO(path) as file:
        return _md5(file.readall()).hexdigest()


@lru_cache(maxsize=2**16)
def _remembered_md5(path: str, *marks: int) -> str:
    """`marks` change whenever the file does."""
    return _md5_of_small(path)


@lru_cache(maxsize=8)
def _parsed(content: bytes) -> GitIgnoreSpec:
    return GitIgnoreSpec.from_lines(content.decode(errors="replace").splitlines())


@lru_cache(maxsize=2**16)
def _is_ignored(path: str, rules: _Rules) -> bool:
    """The innermost .dvcignore that has a line for the path decides."""
    for folder, content in reversed(rules):
        ignored = _parsed(content).check_file(path.removeprefix(folder)).include
        if ignored is not None:
            return ignored
    return False
