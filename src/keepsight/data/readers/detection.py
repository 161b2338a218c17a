"""Work out the layout of a file or folder: each reader in `READERS` is asked in turn."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from keepsight.artifacts.store import TEXT_KINDS, Kind
from keepsight.data.readers import (
    archives,
    coco,
    coop,
    flickr,
    flowers,
    folders,
    label_table,
    parquet,
    tars,
    text_benchmarks,
    text_table,
    voc,
)
from keepsight.data.readers.listing import Listing, Spool, children, natural, split_named
from keepsight.errors import KeepsightError, brief


@dataclass(frozen=True)
class Options:
    scratch: Path  # for what has to be unpacked
    spool: Spool
    label_column: str | None
    kind: Kind | None  # settles what the files leave open


class Reader(Protocol):
    def read(self, path: Path, options: Options) -> Listing | None:
        """None if the file or folder does not have this reader's layout. A faulty one of its layout is an error."""


def read(path: Path, scratch: Path, label_column: str | None = None, kind: Kind | None = None) -> Listing:
    """The listing's bytes may lie in `scratch`, which must outlive it."""
    listing = _read(path.expanduser().absolute(), Options(scratch, Spool(scratch / "spool"), label_column, kind))
    if kind not in (None, listing.kind):
        raise KeepsightError(f"{path.name} reads as {listing.kind} data ({listing.layout}), not as {kind} data.")
    return listing


def _read(path: Path, options: Options) -> Listing:
    if not (path.is_dir() or path.is_file()):
        raise KeepsightError(f"{path} does not exist.")
    for reader in READERS:
        if listing := reader.read(path, options):
            return listing
    raise KeepsightError(
        f"Cannot read {path.name}. Give a folder, a zip or tar archive, a CSV or TSV table, a Parquet file "
        "or a JSON file of annotations."
    )


class CoopFolder(Reader):
    def read(self, path: Path, options: Options) -> Listing | None:
        split_files = list(filter(coop.is_split_file, _inside(path)))
        if len(split_files) > 1:
            raise KeepsightError(f"Name one of the split files: {brief(split_files)}.")
        return coop.read(split_files[0]) if split_files else None


class Tables(Reader):
    def read(self, path: Path, options: Options) -> Listing | None:
        endings = (*label_table.ENDINGS, *text_table.JSON_LINES)
        if path.is_file():
            if path.suffix.lower() not in (*endings, ".txt") or flickr.is_token_file(path):
                return None
            return self._first_kind([path], options) or label_table.read([path], options.label_column, options.kind)
        tables = [one for one in children(path) if one.suffix.lower() in endings]
        tables += [one for one in children(path) if one.name.casefold() == "captions.txt"]
        if _is_classified(path, options):
            tables = [one for one in tables if one.suffix.lower() in label_table.ENDINGS]
            tables = [one for one in tables if label_table.has_label_column(one, options.label_column)]
        return self._first_kind(tables, options)

    def _first_kind(self, tables: list[Path], options: Options) -> Listing | None:
        """A table with both labels and texts is read for its labels, unless the kind says otherwise."""
        column, kind = options.label_column, options.kind
        plain = [path for path in tables if path.suffix.lower() not in text_table.JSON_LINES]
        if kind not in TEXT_KINDS and (found := [one for one in plain if label_table.rows_of(one, column) is not None]):
            return label_table.read(found, column, kind)
        if kind in (None, *TEXT_KINDS) and (found := [one for one in tables if text_table.rows_of(one) is not None]):
            return text_table.read(found)
        return None


class Flowers(Reader):
    def read(self, path: Path, options: Options) -> Listing | None:
        found = list(filter(flowers.is_split_file, _inside(path) or [path]))
        return flowers.read(found[0]) if found and (path.is_file() or not folders.has_classes(path)) else None


class Voc(Reader):
    def read(self, path: Path, options: Options) -> Listing | None:
        years = [one for one in (path, *_inside(path)) if one.is_dir() and voc.is_root(one)]
        if len(years) > 1:
            raise KeepsightError(f"Name one of the folders: {brief(folder.name for folder in years)}.")
        return voc.read(years[0]) if years else None


class Wrapper(Reader):
    """The one folder that an archive wraps its content in."""

    def read(self, path: Path, options: Options) -> Listing | None:
        inside = _inside(path)
        wraps = len(inside) == 1 and inside[0].is_dir() and not split_named(inside[0].name)
        if wraps and folders.is_one_class(inside[0]):
            return folders.read(path)
        return _read(inside[0], options) if wraps else None


class Parquet(Reader):
    def read(self, path: Path, options: Options) -> Listing | None:
        files = _near(path, ".parquet")
        return parquet.read(_folder_of(path), files, options.label_column, options.spool) if files else None


class WebDataset(Reader):
    def read(self, path: Path, options: Options) -> Listing | None:
        files = [path] if path.is_file() else _near(path, ".tar", ".tar.gz", ".tgz")
        return tars.read(_folder_of(path), files, options.spool) if files and tars.is_webdataset(files[0]) else None


class Flickr(Reader):
    def read(self, path: Path, options: Options) -> Listing | None:
        if path.is_file():
            root = path.parents[1] if "text" in path.parent.name.casefold() else path.parent
            return flickr.read(path, root) if flickr.is_token_file(path) else None
        files = [one for one in _two_levels(path) if flickr.is_token_file(one)]
        return flickr.read(files[0], path) if files and options.kind != "single-label" else None


class Annotations(Reader):
    """JSON files. COCO's folder holds several kinds, and is read for its objects unless the kind says otherwise."""

    def read(self, path: Path, options: Options) -> Listing | None:
        found = _near(path, ".json")
        if path.is_file():
            return (self._first_kind(found, options.kind, path) or coop.read(path)) if found else None
        classified = _is_classified(path, options)
        found = [
            one for one in found if coco.is_named_so(one) and (not classified or one.name.startswith("instances_"))
        ]
        return self._first_kind(found, options.kind)

    def _first_kind(self, paths: list[Path], kind: Kind | None, named: Path | None = None) -> Listing | None:
        if kind == "single-label":
            return None
        files = coco.load(paths)
        asks = bool(coco.with_keys(files, "questions")) and kind is None
        if kind not in TEXT_KINDS and not asks and (listing := coco.read_instances(files)):
            return listing
        if named and (objects := named.with_name(named.name.replace("captions", "instances"))).is_file():
            files = coco.load([objects]) | files  # for the topics
        return text_benchmarks.read(files, kind)


class Archive(Reader):
    def read(self, path: Path, options: Options) -> Listing | None:
        if not (path.is_file() and archives.is_archive(path)):
            return None
        archives.unpack(path, unpacked := options.scratch / "unpacked" / path.name)
        return _read(unpacked, options)


class ClassFolders(Reader):
    def read(self, path: Path, options: Options) -> Listing | None:
        if path.is_file():
            return None
        with_images = folders.image_folders(path)
        if len(with_images) == 1 and not split_named(with_images[0].name):
            return _read(with_images[0], options)  # as images/ beside a README and annotations
        return folders.read(path)


READERS: tuple[Reader, ...] = (
    *(CoopFolder(), Tables(), Flowers(), Voc(), Wrapper(), Parquet(), WebDataset()),
    *(Flickr(), Annotations(), Archive(), ClassFolders()),
)


def _is_classified(folder: Path, options: Options) -> bool:
    """Class folders outrank most tables and annotations that lie beside them, unless the kind says otherwise."""
    return options.kind is None and folders.has_classes(folder)


def _folder_of(path: Path) -> Path:
    return path.parent if path.is_file() else path


def _inside(path: Path) -> list[Path]:
    return children(path) if path.is_dir() else []


def _two_levels(folder: Path) -> list[Path]:
    return [*(inside := children(folder)), *(path for one in inside for path in _inside(one))]


def _near(path: Path, *endings: str) -> list[Path]:
    """The file itself, or the files in a folder and in its folders, that have one of the endings."""
    found = [one for one in ([path] if path.is_file() else _two_levels(path)) if one.name.lower().endswith(endings)]
    return sorted(found, key=lambda one: natural(str(one)))
