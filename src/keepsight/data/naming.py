"""Class names and prompts: readable ones from folder names, or the user's own from a file."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from keepsight.data.readers.listing import read_lines
from keepsight.data.readers.tables import find_table
from keepsight.errors import KeepsightError, brief

DEFAULT_TEMPLATES = ["a photo of a {}."]
_INDEX = re.compile(r"^n?\d+[.\-_ ]+(?=[^\W\d_])")  # as in 001.Black_footed_Albatross or n02085620-Chihuahua
_WORD_JOINT = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z])")  # splits AnnualCrop, but not McLaren or iPhone


def readable(labels: Sequence[str]) -> list[str]:
    """Leading numbers go only if every label has one, and the names stay distinct without them."""
    bare = [_INDEX.sub("", label) for label in labels]
    if not all(map(_INDEX.match, labels)) or duplicates(bare):
        bare = list(labels)
    return [" ".join(_WORD_JOINT.sub(" ", label).replace("_", " ").split()) or label for label in bare]


def duplicates(names: Sequence[str]) -> list[str]:
    return [name for name, count in Counter(name.casefold() for name in names).items() if count > 1]


def read_names(path: Path, labels: Sequence[str]) -> list[str]:
    """One name a line in label order, or a table of `label` and `name` for some or all classes."""
    rows = find_table(path, {"label": ("label", "folder", "class", "id"), "name": ("name", "class_name")})
    if rows is None:
        names = read_lines(path)
        if len(names) != len(labels):
            raise KeepsightError(
                f"{path.name} has {len(names)} names for {len(labels)} classes. Give one a line, in this order: "
                f"{brief(labels, 5)}; or a table with the columns `label` and `name`."
            )
        return names
    given = {row.cells["label"].casefold(): row.cells["name"] for row in rows}
    if strangers := sorted(given.keys() - {label.casefold() for label in labels}):
        raise KeepsightError(f"{path.name} names classes that the dataset lacks: {brief(strangers)}.")
    return [given.get(label.casefold()) or name for label, name in zip(labels, readable(labels), strict=True)]


def checked_templates(templates: Sequence[str], place: str) -> list[str]:
    """Templates with {} for the name. clip_benchmark's {c} means the same."""
    cleaned = [template.replace("{c}", "{}") for template in templates]
    if not cleaned:
        raise KeepsightError(f"{place} holds no template.")
    if bad := [template for template in cleaned if "{}" not in template]:
        raise KeepsightError(f"Every template in {place} needs {{}} where the class name goes: '{bad[0]}' has none.")
    return cleaned
