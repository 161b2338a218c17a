"""COCO's JSON files: `images`, and `annotations` that name an image by its id."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from keepsight.artifacts.storage import read_json
from keepsight.data.readers.listing import Entry, Listing, nfc, split_in_path, split_named
from keepsight.data.readers.locating import locate
from keepsight.errors import KeepsightError, brief

Json = Mapping[str, Any]


def load(files: Sequence[Path]) -> dict[Path, Json]:
    return {path: content for path in files if isinstance(content := read_json(path), dict)}


def is_named_so(path: Path) -> bool:
    """By the name alone: a folder of images can hold thousands of other JSON files."""
    name = path.stem.casefold()
    telling = re.search("instances|annotations|coco|captions|questions|textcaps|textvqa", name) or split_named(name)
    return bool(telling) and not re.search("keypoints|panoptic|stuff|ocr", name)


def read_instances(files: Mapping[Path, Json]) -> Listing | None:
    """Each image with the categories of its objects, crowds aside. None if no file has categories."""
    entries: list[Entry] = []
    classes: set[str] = set()
    found = with_keys(files, "images", "annotations", "categories")
    for path, content in found.items():
        with expecting(path, "COCO's instances"):
            classes |= {nfc(category["name"]) for category in content["categories"]}
            shown = objects(path, content)
            for number, entry in images(path, content["images"], split_of(path)).items():
                names = {nfc(category["name"]) for category, _ in shown[number]}
                entries.append(replace(entry, labels=tuple(sorted(names))))
    if not found:
        return None
    entries.sort(key=lambda entry: entry.source)
    return Listing("COCO's instances", entries, order=sorted(classes), kind="multi-label")


def with_keys(files: Mapping[Path, Json], *keys: str, each: str = "") -> dict[Path, Json]:
    """The files that have all these keys, and under the last a list whose items have `each`. One for each split."""

    def fits(content: Json) -> bool:
        items = content.get(keys[-1])
        first = items[0] if isinstance(items, list) and items else None
        return content.keys() >= set(keys) and isinstance(first, dict) and (not each or each in first)

    found = {path: content for path, content in files.items() if fits(content)}
    splits = [split_of(path) for path in found]
    if len(set(splits)) < len(splits):
        raise KeepsightError(
            f"Several files are for the same split: {brief(path.name for path in found)}. "
            "Keep one for each of train, val and test, or name a single file."
        )
    return found


def objects(path: Path, content: Json) -> dict[Any, list[tuple[Json, Json]]]:
    """By image id, (category, annotation) of every object that is not a crowd."""
    categories = {category["id"]: category for category in content["categories"]}
    if strangers := {one["category_id"] for one in content["annotations"]} - categories.keys():
        raise KeepsightError(f"{path.name} uses category ids that it does not list: {brief(sorted(strangers))}.")
    require_images(path, content)
    shown = defaultdict(list)
    for one in content["annotations"]:
        if not one.get("iscrowd"):
            shown[one["image_id"]].append((categories[one["category_id"]], one))
    return shown


def require_images(path: Path, content: Json) -> None:
    if strangers := {one["image_id"] for one in content["annotations"]} - {one["id"] for one in content["images"]}:
        raise KeepsightError(f"{path.name} annotates image ids that it does not list: {brief(sorted(strangers))}.")


def images(path: Path, listed: Sequence[Json], split: str | None) -> dict[Any, Entry]:
    """Entries by image id. The files lie beside the JSON file, or beside its annotations/ folder."""
    home = path.parents[1] if re.search("annotation|question", path.parent.name.casefold()) else path.parent
    found = locate(path, [image["file_name"] for image in listed], home)
    return {image["id"]: Entry(split, "", *file) for image, file in zip(listed, found, strict=True)}


def split_of(path: Path) -> str | None:
    """From the file's name, or from a folder called after a split."""
    return split_in_path(path, path.parent) or split_named(path.parent.name)


@contextmanager
def expecting(path: Path, form: str) -> Iterator[None]:
    """Name the file when it lacks a field, or has a value of another type."""
    try:
        yield
    except KeyError as error:
        raise KeepsightError(f"{path.name} is not in the form of {form}: an item lacks {error}.") from error
    except (TypeError, AttributeError) as error:
        raise KeepsightError(f"{path.name} is not in the form of {form}: {error}.") from error
