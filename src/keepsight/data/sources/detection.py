"""Work out the layout of a file or folder, and read it with the right reader."""

from pathlib import Path

from keepsight.data.sources import archives, coop, folders, label_table, parquet, tars
from keepsight.data.sources.listing import Listing, Spool, children, natural, split_named
from keepsight.errors import KeepsightError, brief


def read(path: Path, scratch: Path, label_column: str | None = None) -> Listing:
    """The listing's bytes may lie in `scratch`, which must outlive it."""
    spool = Spool(scratch / "spool")
    path = path.expanduser().absolute()
    if path.is_dir():
        return _read_folder(path, spool, label_column)
    if not path.is_file():
        raise KeepsightError(f"{path} does not exist.")
    ending = path.suffix.lower()
    if ending in (*label_table.ENDINGS, ".txt"):
        return label_table.read([path], label_column)
    if ending == ".json":
        return coop.read(path)
    if ending == ".parquet":
        return parquet.read(path.parent, [path], label_column, spool)
    if tars.is_webdataset(path):
        return tars.read(path.parent, [path], spool)
    if archives.is_archive(path):
        unpacked = scratch / "unpacked" / path.name
        archives.unpack(path, unpacked)
        return _read_folder(unpacked, spool, label_column)
    raise KeepsightError(
        f"Cannot read {path.name}. Give a folder, a zip or tar archive, a CSV or TSV table, a Parquet file "
        "or a CoOp split file."
    )


def _read_folder(root: Path, spool: Spool, label_column: str | None) -> Listing:
    inside = children(root)
    subfolders = [path for path in inside if path.is_dir()]
    if split_files := [path for path in inside if coop.is_split_file(path)]:
        if len(split_files) > 1:
            raise KeepsightError(f"Name one of the split files: {brief(split_files)}.")
        return coop.read(split_files[0])
    tables = [path for path in inside if path.suffix.lower() in label_table.ENDINGS]
    if tables := [path for path in tables if label_table.rows_of(path, label_column) is not None]:
        return label_table.read(tables, label_column)

    if len(subfolders) == 1 and inside == subfolders and not split_named(subfolders[0].name):
        return _read_folder(subfolders[0], spool, label_column)  # the folder that an archive wraps its content in
    near = [*inside, *(path for folder in subfolders for path in children(folder))]
    if files := _ending_in(near, ".parquet"):
        return parquet.read(root, files, label_column, spool)
    if (files := _ending_in(near, ".tar", ".tar.gz", ".tgz")) and tars.is_webdataset(files[0]):
        return tars.read(root, files, spool)

    with_images = folders.image_folders(root)
    if len(with_images) == 1 and not split_named(with_images[0].name):
        return _read_folder(with_images[0], spool, label_column)  # as images/ beside a README and annotations
    return folders.read(root)


def _ending_in(paths: list[Path], *endings: str) -> list[Path]:
    return sorted((path for path in paths if path.name.lower().endswith(endings)), key=lambda path: natural(str(path)))
