"""Work out the layout of a file or folder, and read it with the right reader."""

from dataclasses import dataclass
from pathlib import Path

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
class _Reading:
    spool: Spool
    label_column: str | None
    kind: Kind | None


def read(path: Path, scratch: Path, label_column: str | None = None, kind: Kind | None = None) -> Listing:
    """The listing's bytes may lie in `scratch`, which must outlive it. `kind` settles what the files leave open."""
    listing = _read(path.expanduser().absolute(), scratch, _Reading(Spool(scratch / "spool"), label_column, kind))
    if kind not in (None, listing.kind):
        raise KeepsightError(f"{path.name} reads as {listing.kind} data ({listing.layout}), not as {kind} data.")
    return listing


def _read(path: Path, scratch: Path, how: _Reading) -> Listing:
    if path.is_dir():
        return _read_folder(path, how)
    if not path.is_file():
        raise KeepsightError(f"{path} does not exist.")
    ending = path.suffix.lower()
    if flickr.is_token_file(path):
        return flickr.read(path, path.parents[1] if "text" in path.parent.name.casefold() else path.parent)
    if ending in (*label_table.ENDINGS, *text_table.JSON_LINES, ".txt"):
        return _read_tables([path], how) or label_table.read([path], how.label_column, how.kind)
    if ending == ".json":
        return _read_annotations([path], how, path) or coop.read(path)
    if flowers.is_split_file(path):
        return flowers.read(path)
    if ending == ".parquet":
        return parquet.read(path.parent, [path], how.label_column, how.spool)
    if tars.is_webdataset(path):
        return tars.read(path.parent, [path], how.spool)
    if archives.is_archive(path):
        unpacked = scratch / "unpacked" / path.name
        archives.unpack(path, unpacked)
        return _read_folder(unpacked, how)
    raise KeepsightError(
        f"Cannot read {path.name}. Give a folder, a zip or tar archive, a CSV or TSV table, a Parquet file "
        "or a JSON file of annotations."
    )


def _read_folder(root: Path, how: _Reading) -> Listing:
    inside = children(root)
    subfolders = [path for path in inside if path.is_dir()]
    if split_files := [path for path in inside if coop.is_split_file(path)]:
        if len(split_files) > 1:
            raise KeepsightError(f"Name one of the split files: {brief(split_files)}.")
        return coop.read(split_files[0])
    tables = [path for path in inside if path.suffix.lower() in (*label_table.ENDINGS, *text_table.JSON_LINES)]
    tables += [path for path in inside if path.name.casefold() == "captions.txt"]
    # Class folders outrank the other tables and annotations that may lie beside them, unless the kind says otherwise.
    classified = how.kind is None and folders.has_classes(root)
    if classified:
        tables = [one for one in tables if one.suffix.lower() in label_table.ENDINGS]
        tables = [one for one in tables if label_table.has_label_column(one, how.label_column)]
    if listing := _read_tables(tables, how):
        return listing
    if not folders.has_classes(root) and (split_files := list(filter(flowers.is_split_file, inside))):
        return flowers.read(split_files[0])
    if years := [folder for folder in (root, *subfolders) if voc.is_root(folder)]:
        if len(years) > 1:
            raise KeepsightError(f"Name one of the folders: {brief(folder.name for folder in years)}.")
        return voc.read(years[0])

    if len(subfolders) == 1 and inside == subfolders and not split_named(subfolders[0].name):
        return _read_folder(subfolders[0], how)  # the folder that an archive wraps its content in
    near = [*inside, *(path for folder in subfolders for path in children(folder))]
    if files := _ending_in(near, ".parquet"):
        return parquet.read(root, files, how.label_column, how.spool)
    if (files := _ending_in(near, ".tar", ".tar.gz", ".tgz")) and tars.is_webdataset(files[0]):
        return tars.read(root, files, how.spool)
    if how.kind != "single-label" and (files := [path for path in near if flickr.is_token_file(path)]):
        return flickr.read(files[0], root)
    annotations = [path for path in _ending_in(near, ".json") if coco.is_named_so(path)]
    annotations = [path for path in annotations if not classified or path.name.startswith("instances_")]
    if listing := _read_annotations(annotations, how):
        return listing

    with_images = folders.image_folders(root)
    if len(with_images) == 1 and not split_named(with_images[0].name):
        return _read_folder(with_images[0], how)  # as images/ beside a README and annotations
    return folders.read(root)


def _read_tables(tables: list[Path], how: _Reading) -> Listing | None:
    """A table with both labels and texts is read for its labels, unless the kind says otherwise."""
    plain = [path for path in tables if path.suffix.lower() not in text_table.JSON_LINES]
    if how.kind not in TEXT_KINDS and (
        found := [one for one in plain if label_table.rows_of(one, how.label_column) is not None]
    ):
        return label_table.read(found, how.label_column, how.kind)
    if how.kind in (None, *TEXT_KINDS) and (found := [one for one in tables if text_table.rows_of(one) is not None]):
        return text_table.read(found)
    return None


def _read_annotations(paths: list[Path], how: _Reading, named: Path | None = None) -> Listing | None:
    """COCO's folder holds several kinds, and is read for its objects unless the kind says otherwise."""
    if how.kind == "single-label":
        return None
    files = coco.load(paths)
    asks = bool(coco.with_keys(files, "questions")) and how.kind is None
    if how.kind not in TEXT_KINDS and not asks and (listing := coco.read_instances(files)):
        return listing
    if named and (objects := named.with_name(named.name.replace("captions", "instances"))).is_file():
        files = coco.load([objects]) | files  # for the topics
    return text_benchmarks.read(files, how.kind)


def _ending_in(paths: list[Path], *endings: str) -> list[Path]:
    return sorted((path for path in paths if path.name.lower().endswith(endings)), key=lambda path: natural(str(path)))
