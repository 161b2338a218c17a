"""A table of image paths and labels, one or several to an image, with an optional column for the split."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from keepsight.artifacts.store import Kind
from keepsight.data.readers.listing import Entry, Listing, split_in_path, split_named
from keepsight.data.readers.locating import locate
from keepsight.data.readers.tables import Row, find_table
from keepsight.errors import KeepsightError, brief

ENDINGS = (".csv", ".tsv")
PATH_HEADERS = (
    *("path", "file_path", "filepaths", "image_path", "img_path", "file_name", "filenames"),
    *("file", "image", "img", "image_name", "image_file"),
)
ONE_LABEL_HEADERS = ("label", "labels", "class", "class_name", "category", "target")
LABEL_HEADERS = (*ONE_LABEL_HEADERS, "tags", "classes", "categories")
SPLIT_HEADERS = ("split", "subset", "set", "partition", "data_set")
_PRESENT = re.compile(r"1([.,]0*)?(e\+?0+)?|true|yes|x", re.IGNORECASE)
_ABSENT = re.compile(r"(0|-1)([.,]0*)?(e\+?0+)?|false|no|", re.IGNORECASE)


def has_label_column(table: Path, label_column: str | None) -> bool:
    labels = (label_column,) if label_column else ONE_LABEL_HEADERS
    return find_table(table, {"path": PATH_HEADERS, "label": labels}) is not None


def rows_of(table: Path, label_column: str | None) -> list[Row] | None:
    """Rows with a label's cell, or else with a column of 0 and 1 for each class."""
    labels = (label_column,) if label_column else LABEL_HEADERS
    rows = find_table(table, {"path": PATH_HEADERS, "label": labels}, {"split": SPLIT_HEADERS})
    if rows is None and not label_column:
        flagged = find_table(table, {"path": PATH_HEADERS}, {"split": SPLIT_HEADERS})
        if flagged and len(_flag_columns(flagged)) > 1:
            return flagged
    return rows


def read(tables: Sequence[Path], label_column: str | None, kind: Kind | None = None) -> Listing:
    """With several tables, as train.csv and test.csv, a table's name gives its split."""
    found = {table: _required_rows(table, label_column) for table in tables}
    cells = {row.cells.get("label", "") for rows in found.values() for row in rows}
    flagged = any("label" not in row.cells for rows in found.values() for row in rows)
    separator = None if kind == "single-label" else _separator(cells)
    if not (flagged or separator or kind == "multi-label"):
        joined = sorted(cell for cell in cells if re.search("[;|]", cell))
        doubts = [f"'{cell}' counts as one class. If it is a list, say --kind multi-label." for cell in joined[:1]]
        return Listing("label table", _one_label_each(found), notes=doubts)

    entries: dict[tuple[str | None, str], Entry] = {}
    notes = []
    for table, rows in found.items():
        columns = _flag_columns(rows) if flagged else []
        if odd := [(row, column) for row in rows for column in columns if not _is_flag(row.others[column])]:
            row, column = odd[0]
            raise KeepsightError(f"{table.name}, line {row.line}: '{row.others[column]}' under {column} is not 0 or 1.")
        if flagged and (others := [column for column in rows[0].others if column not in columns]):
            notes.append(f"Passed over in {table.name}, as no column of 0 and 1: {brief(others)}.")
        for row, entry in located(table, rows, len(tables) > 1):
            labels = [column for column in columns if _PRESENT.fullmatch(row.others[column])]
            labels += _parts(row.cells.get("label", ""), separator or "[;|,]")
            earlier = entries.get((entry.split, entry.source), entry)
            entries[entry.split, entry.source] = replace(entry, labels=(*earlier.labels, *labels))
    return Listing(
        "label table", sorted(entries.values(), key=lambda entry: entry.source), notes=notes, kind="multi-label"
    )


def located(table: Path, rows: Sequence[Row], split_by_name: bool) -> Iterator[tuple[Row, Entry]]:
    """Each row with its image and split."""
    require_cells(table, rows, "path")
    named_split = split_in_path(table, table.parent) if split_by_name else None
    for row, image in zip(rows, locate(table, [row.cells["path"] for row in rows]), strict=True):
        yield row, Entry(_split(row, table) or named_split, "", *image)


def require_cells(table: Path, rows: Sequence[Row], job: str) -> None:
    if lines := [row.line for row in rows if not row.cells.get(job)]:
        raise KeepsightError(f"{table.name} has no {job} in line {brief(lines)}.")


def _required_rows(table: Path, label_column: str | None) -> list[Row]:
    rows = rows_of(table, label_column)
    if rows is None:
        raise KeepsightError(
            f"{table.name} needs a header row with `path` and `{label_column or 'label'}` columns. "
            "Name another label column with --label-column."
        )
    return rows


def _one_label_each(found: dict[Path, list[Row]]) -> list[Entry]:
    entries: dict[tuple[str | None, str], Entry] = {}
    for table, rows in found.items():
        require_cells(table, rows, "label")
        for row, entry in located(table, rows, len(found) > 1):
            label = row.cells["label"]
            earlier = entries.setdefault((entry.split, entry.source), replace(entry, label=label))
            if earlier.label.casefold() != label.casefold():
                raise KeepsightError(
                    f"{table.name}, line {row.line}: {entry.source} is both '{earlier.label}' and '{label}'. "
                    "If images can have several labels, say --kind multi-label."
                )
    return sorted(entries.values(), key=lambda entry: entry.source)


def _separator(cells: set[str]) -> str | None:
    """The pattern between a cell's labels, if cells hold several.

    One name can hold a comma or a space ("tench, Tinca tinca", "hot dog"). Lists show themselves by their
    parts, most of which come back in other cells.
    """
    cells = {cell.casefold() for cell in cells}
    for pattern in ("[;|]", ",", r"\s+"):
        lists = [set(_parts(cell, pattern)) for cell in cells]
        uses = Counter(part for parts in lists for part in parts)
        listed = {part for parts in lists if len(parts) > 1 for part in parts}
        if pattern == r"\s+":
            shared = [part for part in listed if {part} in lists]
        else:
            shared = [part for part in listed if uses[part] > 1]
        if len(shared) > max(1, len(listed) / 2):
            return pattern
    return None


def _parts(cell: str, pattern: str) -> list[str]:
    """Brackets and quotes go, as pandas writes a list as ['cat', 'dog']."""
    listed = cell.startswith("[") and cell.endswith("]")
    parts = [part.strip(" '\"" if listed else None) for part in re.split(pattern, cell[1:-1] if listed else cell)]
    return [part for part in parts if part]


def _flag_columns(rows: Sequence[Row]) -> list[str]:
    """Those in which most filled cells are flags. One slip must not make a class pass for another kind of column."""
    filled = (
        {column: [cell for row in rows if (cell := row.others[column])] for column in rows[0].others} if rows else {}
    )
    return [column for column, cells in filled.items() if cells and 2 * sum(map(_is_flag, cells)) > len(cells)]


def _is_flag(cell: str) -> bool:
    return bool(_PRESENT.fullmatch(cell) or _ABSENT.fullmatch(cell))


def _split(row: Row, table: Path) -> str | None:
    if "split" not in row.cells:
        return None
    split = split_named(row.cells["split"])
    if split is None:
        raise KeepsightError(f"{table.name}, line {row.line}: split '{row.cells['split']}' is not train, val or test.")
    return split
