"""Compose the multi-label and caption starters from the starter's Fashion-MNIST images.

python starter/compose.py
dvc add data    # after copying starter/data to data/
"""

import io
import random
import shutil
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from PIL import Image, ImageOps

from keepsight.artifacts import store
from keepsight.data.ingest import Choices, ingest
from keepsight.data.readers.listing import Entry, Listing, Spool, Text

DATA = Path(__file__).parent / "data"
SCENE_CLASSES = ("t-shirt", "sandal", "trouser", "bag", "dress", "sneaker")
TOPICS = {
    "tops": ("t-shirt", "pullover", "coat"),
    "shoes": ("sandal", "sneaker", "ankle boot"),
    "others": ("bag", "dress"),
}
COLOURS = {"red": "#e02020", "green": "#20b040", "blue": "#3060f0", "yellow": "#f0e020", "white": "#ffffff"}
WORDINGS = ("a large {0} next to a small {1}", "a big {0} and a little {1}", "a {0} with a small {1} beside it")

Items = dict[str, list[Image.Image]]


def items_of(split: str) -> Items:
    source = DATA / "fashion-mnist"
    names, items = store.Card.load(source).classes, defaultdict(list)
    with zipfile.ZipFile(store.archive_path(source, split)) as archive:
        for sample in store.read_samples(source, split):
            items[names[sample.label]].append(Image.open(io.BytesIO(archive.read(sample.member))))
    return items


def labelled_scene(items: Items, draw: random.Random, number: int) -> tuple[Image.Image, dict[str, object]]:
    """One to three different items in the cells of a 2 by 2 grid."""
    names = draw.sample(SCENE_CLASSES, draw.choice((1, 1, 2, 2, 3)))
    scene = Image.new("L", (56, 56))
    for name, cell in zip(names, draw.sample(range(4), len(names)), strict=True):
        scene.paste(draw.choice(items[name]), (cell % 2 * 28, cell // 2 * 28))
    return scene, {"label": "", "labels": tuple(names)}


def captioned_scene(items: Items, draw: random.Random, number: int) -> tuple[Image.Image, dict[str, object]]:
    """A large tinted item, which sets the topic, and a small one of another topic."""
    topic = list(TOPICS)[number % len(TOPICS)]
    names = (
        draw.choice(TOPICS[topic]),
        draw.choice([name for other in TOPICS if other != topic for name in TOPICS[other]]),
    )
    colours, scene = draw.sample(list(COLOURS), 2), Image.new("RGB", (84, 84))
    corners = ((0, 14), (56, 28)) if draw.random() < 0.5 else ((28, 14), (0, 28))
    for name, colour, side, corner in zip(names, colours, (56, 28), corners, strict=True):
        item = draw.choice(items[name]).resize((side, side), Image.Resampling.NEAREST)
        scene.paste(ImageOps.colorize(item, "black", COLOURS[colour]), corner)
    things = [f"{colour} {name}" for colour, name in zip(colours, names, strict=True)]
    return scene, {"label": topic, "texts": (Text("", tuple(wording.format(*things) for wording in WORDINGS)),)}


def compose(name: str, make: Callable, sizes: dict[str, int], kind: store.Kind, order: list[str]) -> None:
    """Training scenes hold training images only, and test scenes test images."""
    with tempfile.TemporaryDirectory() as folder:
        spool, entries = Spool(Path(folder) / "spool"), []
        for split, count in sizes.items():
            items, draw = items_of(split), random.Random(f"{name} {split}")
            for number in range(count):
                scene, fields = make(items, draw, number)
                scene.save(buffer := io.BytesIO(), "PNG")
                entries.append(
                    Entry(split, source=f"{split}/{number:03d}.png", blob=spool.add(buffer.getvalue()), **fields)
                )
        listing = Listing("scenes composed from Fashion-MNIST images, not photographs", entries, order, kind=kind)
        shutil.rmtree(DATA / name, ignore_errors=True)
        print(name, ingest(listing, Choices(), DATA / name).card.counts)


if __name__ == "__main__":
    compose("composed-scenes", labelled_scene, {"train": 240, "test": 150}, "multi-label", list(SCENE_CLASSES))
    compose("composed-captions", captioned_scene, {"train": 96, "test": 48}, "captions", list(TOPICS))
