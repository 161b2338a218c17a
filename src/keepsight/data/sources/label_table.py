"""A table of image paths and labels, with an optional column for the split."""

from collections.abc import Sequence
from pathlib import Path

from keepsight.data.sources.listing import Entry, Listing, split_in_path, split_named
from keepsight.data.sources.locating import locate
from keepsight.data.sources.tables import Row, find_table
from keepsight.errors import KeepsightError, brief

ENDINGS = (".csv", ".tsv")
PATH_HEADERS = (
    *("path", "file_path", "filepaths", "image_path", "img_path", "file_name", "filenames"),
    *("file", "image", "img", "image_name", "image_file"),
)
LABEL_HEADERS = ("label", "labels", "class", "class_name", "category", "target")
SPLIT_HEADERS = ("split", "subset", "set", "partition", "data_set")


def rows_of(table: Path, label_column: str | None) -> list[Row] | None:
    labels = (label_column,) if label_column else LABEL_HEADERS
    return find_table(table, {"path": PATH_HEADERS, "label": labels}, {"split": SPLIT_HEADERS})


def read(tables: Sequence[Path], label_column: str | None) -> Listing:
    """With several tables, as train.csv and test.csv, a table's name gives its split."""
    entries: dict[tuple[str | None, str], Entry] = {}
    for table in tables:
        rows = rows_of(table, label_column)
        if rows is None:
            raise KeepsightError(
                f"{table.name} needs a header row with `path` and `{label_column or 'label'}` columns. "
                "Name another label column with --label-column."
            )
        for job in ("path", "label"):
            if lines := [row.line for row in rows if not row.cells[job]]:
                raise KeepsightError(f"{table.name} has no {job} in line {brief(lines)}.")
        named_split = split_in_path(table, table.parent) if len(tables) > 1 else None
        found = locate(table, [row.cells["path"] for row in rows])
        for row, (source, blob) in zip(rows, found, strict=True):
            entry = Entry(_split(row, table) or named_split, row.cells["label"], source, blob)
            earlier = entries.setdefault((entry.split, source), entry)
            if earlier.label.casefold() != entry.label.casefold():
                raise KeepsightError(
                    f"{table.name}, line {row.line}: {source} is both '{earlier.label}' and '{entry.label}'. "
                    "An image takes one label."
                )
    return Listing("label table", sorted(entries.values(), key=lambda entry: entry.source))


def _split(row: Row, table: Path) -> str | None:
    if "split" not in row.cells:
        return None
    split = split_named(row.cells["split"])
    if split is None:
        raise KeepsightError(f"{table.name}, line {row.line}: split '{row.cells['split']}' is not train, val or test.")
    return split
