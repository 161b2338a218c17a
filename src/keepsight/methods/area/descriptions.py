"""The texts behind a class's text anchors: the user's descriptions, or else templates."""

from pathlib import Path

from keepsight.artifacts.storage import read_json
from keepsight.data.readers.tables import find_table
from keepsight.errors import KeepsightError

# More than the largest K in use, so that the text basis has full rank.
TEMPLATES = (
    *("a photo of a {}.", "a close-up photo of a {}.", "a photo of a {} from far away.", "a {} seen from above."),
    *("a {} seen from the side.", "a photo of a small {}.", "a photo of a large {}.", "a bright photo of a {}."),
    *("a dark photo of a {}.", "a blurred photo of a {}.", "a sharp photo of a {}.", "a colourful photo of a {}."),
    *("a grey photo of a {}.", "a drawing of a {}.", "a painting of a {}.", "the shape of a {}."),
    *("the texture of a {}.", "the colour of a {}.", "a {} in its usual surroundings.", "a typical {}."),
)
CLEAN = "a photo of a {}."
OCCLUDED = ("a photo of a partly hidden {}.", "a photo of a {} behind a patch of noise.", "a photo of part of a {}.")


def read_descriptions(path: Path) -> dict[str, list[str]]:
    """Texts by lower-case class name, from JSON ({name: [texts]}) or a table of `class` and `description`."""
    if path.suffix.lower() == ".json":
        content = read_json(path)
        if not isinstance(content, dict):
            raise KeepsightError(f"{path.name} must map each class name to a list of descriptions.")
        pairs = [
            (name, text) for name, texts in content.items() for text in (texts if isinstance(texts, list) else [texts])
        ]
    else:
        rows = find_table(path, {"class": ("class", "class_name", "name", "label"), "text": ("description", "text")})
        if rows is None:
            raise KeepsightError(f"{path.name} needs a header row with `class` and `description` columns.")
        pairs = [(row.cells["class"], row.cells["text"]) for row in rows]
    texts: dict[str, list[str]] = {}
    for name, text in pairs:
        if not isinstance(text, str) or not text.strip():
            raise KeepsightError(f"{path.name} has a description of '{name}' that is empty or not text.")
        texts.setdefault(class_key(name), []).append(text.strip())
    return texts


def class_key(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())
