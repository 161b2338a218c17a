"""A table of corrected labels, as the report writes it or as a user makes it."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from keepsight.artifacts import store
from keepsight.data.readers.tables import Row, find_table
from keepsight.errors import KeepsightError, brief

DROP = "(drop)"  # in place of a label: the image belongs to no class
_IMAGE = {"image": ("image", "path", "file", "filename", "file_name", "image_path")}
_LABEL = {"label": ("new_label", "correct_label", "corrected", "label", "class")}


def read(path: Path, data: Path, datasets: Sequence[str]) -> list[tuple[str, str, str | None]]:
    """-> a dataset, an image's name in it, and the image's class or None. A row with no label is passed over."""
    rows = find_table(path, _IMAGE | _LABEL, {"dataset": ("dataset",)})
    if rows is None:
        raise KeepsightError(f"{path.name} needs the columns `image` and `new_label`.")
    by_file_name: dict[str, set[tuple[str, str]]] = {}
    for dataset in datasets:
        for split in store.Card.load(data / dataset).counts:
            for sample in store.read_samples(data / dataset, split):
                by_file_name.setdefault(PurePosixPath(sample.source).name.casefold(), set()).add(
                    (dataset, sample.source)
                )
    labels: dict[tuple[str, str], str] = {}
    for row in rows:
        if label := _unguarded(row.cells["label"]):
            image = _image(row, by_file_name, path)
            if labels.setdefault(image, label).casefold() != label.casefold():
                raise KeepsightError(f"{path.name}, line {row.line}, gives {image[1]} a second label.")
    if not labels:
        raise KeepsightError(f"{path.name} corrects nothing. Write the right class of an image into `new_label`.")
    return [(*image, None if label.casefold() == DROP else label) for image, label in labels.items()]


def _image(row: Row, by_file_name: dict[str, set[tuple[str, str]]], path: Path) -> tuple[str, str]:
    """The row's path may be longer than the stored one, or shorter as long as it fits one image alone."""
    given, dataset = _unguarded(row.cells["image"]).replace("\\", "/"), row.cells.get("dataset", "").casefold()
    wanted = PurePosixPath(given.casefold()).parts
    found = sorted(
        (name, source)
        for name, source in by_file_name.get(wanted[-1] if wanted else "", ())
        if dataset in ("", name.casefold())
        and all(a == b for a, b in zip(wanted[::-1], PurePosixPath(source.casefold()).parts[::-1], strict=False))
    )
    found = [one for one in found if one[1] == given] or found
    if not found:
        raise KeepsightError(f"{path.name}, line {row.line}: no learned dataset has the image '{given}'.")
    if len(found) > 1:
        choices = brief((f"{source} in {name}" for name, source in found), 4)
        raise KeepsightError(f"{path.name}, line {row.line}: '{given}' may be {choices}. Give its path and `dataset`.")
    return found[0]


def _unguarded(cell: str) -> str:
    """The report puts a quote before a text that a spreadsheet would take for a formula."""
    return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell
