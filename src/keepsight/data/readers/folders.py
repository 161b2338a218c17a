"""Class folders, with or without train, val and test folders above them."""

import re
from pathlib import Path

from keepsight.artifacts.images import Blob
from keepsight.data.readers.listing import (
    Entry,
    Listing,
    children,
    is_image,
    natural,
    nfc,
    split_in_path,
    split_named,
    walk,
)
from keepsight.data.readers.tables import find_table
from keepsight.errors import KeepsightError, brief

ORDER_FILE = "classes.csv"
_ANY_IMAGES = re.compile(r"(.*images?|img|photo|pic|picture|data|dataset|file)s?[\W\d_]*|(train|val|test)\d*", re.I)


def image_folders(root: Path) -> list[Path]:
    return [path for path in children(root) if path.is_dir() and any(map(is_image, walk(path)))]


def has_classes(root: Path) -> bool:
    """Whether images lie in several folders that are not named after splits, as train2017 is."""
    inside = image_folders(root)
    if len(inside) == 1 or all(split_in_path(folder, root) for folder in inside):
        return any(map(has_classes, inside))
    return True


def is_one_class(folder: Path) -> bool:
    """Whether it holds images and nothing else, under a name that is not one of those for any images."""
    inside = children(folder)
    return (
        bool(inside)
        and all(one.is_file() and is_image(one) for one in inside)
        and not _ANY_IMAGES.fullmatch(folder.name)
    )


def read(root: Path) -> Listing:
    folders = image_folders(root)
    splits = [folder for folder in folders if split_named(folder.name) and image_folders(folder)]
    # A class may be called "train", as in CIFAR-100. A split is a folder that holds class folders.
    if splits and (others := [folder.name for folder in folders if folder not in splits]):
        raise KeepsightError(
            f"Beside {brief(split.name for split in splits)} there are images in {brief(others)}, which is no "
            "train, val or test folder with class folders inside. Move it away, or sort its images into classes."
        )
    if not splits and all(split_named(folder.name) for folder in folders):
        raise KeepsightError(
            f"Found no class folders in {root.name}. Give each class a folder of its images, or add a CSV file "
            "with `path` and `label` columns. For one class, name the folder that holds that class's folder alone."
        )
    listing = Listing("class folders", [], order=_given_order(root))
    passed_over = []
    for top in splits or [root]:
        split = split_named(top.name) if splits else None
        for child in children(top):
            files = list(walk(child)) if child.is_dir() else [child]
            if child.is_dir() and not files:
                passed_over.append(f"{child.relative_to(root).as_posix()}/ (empty)")
            for path in files:
                source = nfc(path.relative_to(root).as_posix())
                if child.is_dir() and is_image(path):
                    listing.entries.append(Entry(split, nfc(child.name), source, Blob(path)))
                elif source.casefold() != ORDER_FILE:
                    passed_over.append(source)
    if passed_over:
        listing.notes.append(f"Passed over, as no image in a class folder: {brief(passed_over, 5)}.")
    return listing


def _given_order(root: Path) -> list[str]:
    """The folders by their ids in classes.csv, where a dataset's label order is not the alphabet's."""
    for path in children(root):
        if path.name.casefold() == ORDER_FILE:
            columns = {"id": ("class_id", "id", "index", "label"), "folder": ("folder", "class_name", "name", "class")}
            rows = find_table(path, columns)
            if rows is None:
                raise KeepsightError(f"{path.name} needs the columns `class_id` and `folder`, or another file name.")
            return [row.cells["folder"] for row in sorted(rows, key=lambda row: natural(row.cells["id"]))]
    return []
