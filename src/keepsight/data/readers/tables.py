"""Read a CSV or TSV file as people save it: any separator or header case, with a title or empty rows."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from keepsight.data.readers.listing import nfc, read_text
from keepsight.errors import KeepsightError

SEPARATORS = ",;\t|"
_TITLE_ROWS = 50

Columns = Mapping[str, Sequence[str]]  # a column's job, and its possible headers from the likeliest down


class Row(NamedTuple):
    line: int
    cells: dict[str, str]  # by job
    others: dict[str, str]  # the cells of the remaining columns, by their header


def header_key(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.casefold())


def find_table(path: Path, required: Columns, optional: Columns | None = None) -> list[Row] | None:
    """The rows below the first line that has all the required headers, or None if no line has."""
    text = read_text(path)
    for separator in SEPARATORS:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        header: list[str] = []
        titles: list[str] = []
        rows = []
        try:
            for cells in reader:
                if not header:
                    places = column_places(cells, {**required, **(optional or {})})
                    if places.keys() >= required.keys():
                        header, titles = _checked_header(cells, places, path), [nfc(cell.strip()) for cell in cells]
                    elif reader.line_num > _TITLE_ROWS:
                        break
                elif any(cell.strip() for cell in cells) and list(map(header_key, cells)) != header:
                    rows.append(_row(cells, places, titles, reader.line_num, path))
        except csv.Error as error:
            if header:
                raise KeepsightError(f"{path.name}, line {reader.line_num}: {error}. Is a quote left open?") from error
        if header:
            return rows
    return None


def column_places(cells: list[str], columns: Columns) -> dict[str, int]:
    keys = [header_key(cell) for cell in cells]
    places: dict[str, int] = {}
    for job, headers in columns.items():
        found = [keys.index(key) for key in map(header_key, headers) if key in keys]
        if free := [place for place in found if place not in places.values()]:
            places[job] = free[0]
    return places


def _checked_header(cells: list[str], places: dict[str, int], path: Path) -> list[str]:
    header = [header_key(cell) for cell in cells]
    for place in places.values():
        if header.count(header[place]) > 1:
            raise KeepsightError(f"{path.name} has two columns called '{cells[place].strip()}'. Rename one.")
    return header


def _row(cells: list[str], places: dict[str, int], titles: list[str], line: int, path: Path) -> Row:
    if any(cell.strip() for cell in cells[len(titles) :]):
        raise KeepsightError(
            f"{path.name}, line {line}, has more cells than the header. Quote a cell with a separator."
        )
    cells = [nfc(cell.strip()) for cell in cells] + [""] * len(titles)
    others = {title: cells[place] for place, title in enumerate(titles) if title and place not in places.values()}
    return Row(line, {job: cells[place] for job, place in places.items()}, others)
