"""Unpack a zip or tar archive, within stated limits and never outside its folder."""

import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, NamedTuple

from keepsight.data.readers.listing import is_clutter
from keepsight.errors import KeepsightError
from keepsight.progress import track

MAX_UNPACKED_BYTES = 200 * 10**9
MAX_MEMBERS = 5_000_000


class _Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes] | None]


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith((".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz"))


def unpack(archive: Path, out: Path) -> None:
    """Members are written as plain files, so no link, device or permission comes out of an archive."""
    out.mkdir(parents=True)
    room = shutil.disk_usage(out).free
    members = _zip_members if archive.suffix.lower() == ".zip" else _tar_members
    try:
        for member in track(members(archive, room), f"unpack {archive.name}", unit="file"):
            parts = _parts(member.name, archive)
            if parts and not any(map(is_clutter, parts)):
                _extract(member, out.joinpath(*parts), archive)
    except UnicodeDecodeError as error:
        raise KeepsightError(f"The names in {archive.name} are not UTF-8. Unpack it, and add the folder.") from error
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, RuntimeError) as error:
        reason = str(error).splitlines()[0].rstrip(":")
        raise KeepsightError(f"{archive.name} is cut short, damaged or encrypted ({reason}).") from error


def _zip_members(archive: Path, room: int) -> Iterator[_Member]:
    with zipfile.ZipFile(archive, metadata_encoding="utf-8") as file:
        infos = [info for info in file.infolist() if not info.filename.endswith(("/", "\\"))]
        _check_size(archive, len(infos), sum(info.file_size for info in infos), room)
        for info in infos:
            yield _Member(info.filename, info.file_size, partial(file.open, info))


def _tar_members(archive: Path, room: int) -> Iterator[_Member]:
    """A tar has no directory, so each header is checked before its content is unpacked."""
    total = 0
    with tarfile.open(archive) as file:
        for count, info in enumerate(file, 1):
            try:
                # A link is stored as a copy of the member that it names, and counts with that size.
                size = _linked_size(file, info) if info.islnk() or info.issym() else info.size
            except (KeyError, RecursionError) as error:
                raise KeepsightError(f"{info.name} in {archive.name} links to a file outside the archive.") from error
            total += size
            _check_size(archive, count, total, room)
            if not info.isdir():
                yield _Member(info.name, size, partial(file.extractfile, info))


def _linked_size(file: tarfile.TarFile, link: tarfile.TarInfo) -> int:
    content = file.extractfile(link)
    return content.seek(0, 2) if content else 0


def _check_size(archive: Path, count: int, size: int, room: int) -> None:
    if size > MAX_UNPACKED_BYTES or count > MAX_MEMBERS:
        raise KeepsightError(
            f"{archive.name} unpacks to more than the limit of {MAX_UNPACKED_BYTES / 1e9:g} GB or "
            f"{MAX_MEMBERS:,} files. Unpack it yourself, and add the folder."
        )
    if size > room:
        raise KeepsightError(f"{archive.name} unpacks to more than the {room / 1e9:.1f} GB that are free on this disk.")


def _parts(name: str, archive: Path) -> tuple[str, ...]:
    path = PurePosixPath(name.replace("\\", "/"))  # some Windows tools write backslashes
    if path.is_absolute() or ".." in path.parts or PureWindowsPath(name).drive:
        raise KeepsightError(f"{archive.name} has a member that points outside its folder: {name}")
    return path.parts


def _extract(member: _Member, target: Path, archive: Path) -> None:
    source = member.open()
    if source is None:
        raise KeepsightError(f"{member.name} in {archive.name} is not a plain file. Unpack it, and add the folder.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with source, target.open("wb") as file:
        shutil.copyfileobj(source, file)
