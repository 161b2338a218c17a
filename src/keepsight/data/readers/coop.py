"""CoOp's split_zhou_*.json, which the CLIP adaptation papers share: [path, label, name] rows per split."""

from pathlib import Path

from keepsight.artifacts.storage import read_json
from keepsight.data.readers.listing import Entry, Listing, nfc, split_named
from keepsight.data.readers.locating import locate
from keepsight.errors import KeepsightError


def is_split_file(path: Path) -> bool:
    return path.match("split_zhou_*.json")


def read(path: Path) -> Listing:
    try:
        rows = [
            (split_named(split), str(image), int(label), nfc(name))
            for split, items in read_json(path).items()
            for image, label, name in items
        ]
    except (AttributeError, TypeError, ValueError) as error:
        raise KeepsightError(f"{path.name} must map train, val and test to [path, label, name] rows.") from error
    found = locate(path, [image for _, image, _, _ in rows])
    entries = [Entry(split, str(label), *image) for (split, _, label, _), image in zip(rows, found, strict=True)]
    names = {str(label): name.replace("_", " ") for _, _, label, name in sorted(rows, key=lambda row: row[2])}
    return Listing(f"CoOp's {path.name}", entries, order=list(names), names=names)
