"""Rebuild starter/data from two Debian packages.

apt-get download dataset-fashion-mnist openclipart-png
for deb in *.deb; do dpkg -x "$deb" debian; done
python starter/make.py debian/usr/share
dvc add data    # after copying starter/data to data/
"""

import gzip
import hashlib
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from keepsight.artifacts.images import BadImageError, decode
from keepsight.data.ingest import Choices, ingest
from keepsight.data.readers import folders

OUT = Path(__file__).parent / "data"
FASHION = ("t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot")
FASHION_IMAGES = {"train": ("train", 60), "test": ("t10k", 40)}  # the official file, and images a class
CLIPART_SIDE = 224
# Per set: images a class, and for each class a pattern over the library's folders and file names.
CLIPART = {
    "clipart-clothing": (
        8,
        {
            "hat": r"people/clothing/hats/.*(hat|fedora|cap|sombrero)",
            "shoe": r"people/clothing/(hiking_boot|tennis_shoe|thongs|feet_in|pattino)",
            "shirt": r"people/clothing/(t-shirt|camicia)",
            "bag": r"(containers/(paperbag|valigie)|people/clothing/straw_tote|.*/(briefcase|backpack|zaino))",
            "glasses": r"people/.*(sunglasses|occhiali|/glasses)",
            "jewelry": r"people/clothing/(jewelry/|earring|gold_chain)",
            "glove": r".*/(mitten|baseball_glove)",
        },
    ),
    "clipart-animals": (
        8,
        {
            "bird": r"animals/birds/(cormorant|crow|duck|eagle|flamand|gull|hen|owl|puffin|rooster|emperor)",
            "fish": r"animals/fish/(altum|arctic|bofish|brown|clown|giraffe|pescetto|yellow)",
            "insect": r"animals/bugs/(ant|bee|blue_dragonfly|butterfly|damselfly|fly_|grass_hopper|ladybug)",
            "dog": r"animals/mammals/dogs/",
            "cat": r"animals/mammals/housecats/(?!.*(scratch|post|tiragraffi))",
            "horse": r"animals/mammals/horses/(?!.*(shoe|ferro))",
        },
    ),
    "clipart-objects": (
        8,
        {
            "apple": r"food/fruit/(an_|another_|cartoon_|red_|green_)?apple(?!_juice|_core|_wedge)",
            "ice cream": r"food/desserts/(cone|gelato|ice_cream)",
            "cup": r"food/beverages/(coffee|cuppa|kubek|mug|tazza|teacup|zielony)",
            "clock": r"signs_and_symbols/clocks/.*clock",
            "house": r"buildings/homes/(?!lighthouse).*(house|casa)",
            "flower": r"plants/flowers/.*(flower|daffodil|daisy|tulip|rose)",
            "car": r"transportation/vehicles/(1989|4wd|blazer|car\.|hummer_|old_car|redcar)",
            "airplane": r"transportation/.*(aircraft|airplane|plane_sil)",
            "book": r"education/books/(?!.*(squirrel|scoiatt))",
            "telephone": r"office/telephone/",
        },
    ),
}


def fashion_images(source: Path) -> Iterator[tuple[str, Image.Image]]:
    """The first images of each class in the official files."""
    for split, (prefix, count) in FASHION_IMAGES.items():
        images, labels = (
            np.frombuffer(gzip.decompress((source / f"{prefix}-{part}-ubyte.gz").read_bytes()), np.uint8, offset=header)
            for part, header in (("images-idx3", 16), ("labels-idx1", 8))
        )
        for label, name in enumerate(FASHION):
            for index in np.flatnonzero(labels == label)[:count]:
                yield f"{split}/{name}/{index:05d}.png", Image.fromarray(images.reshape(-1, 28, 28)[index])


def clipart_images(source: Path, count: int, classes: dict[str, str]) -> Iterator[tuple[str, Image.Image]]:
    """Drawings on white squares. They are taken in the order of their names' hashes, to mix the artists."""
    paths = [path.relative_to(source).as_posix() for path in source.rglob("*.png")]
    paths.sort(key=lambda path: hashlib.sha256(path.encode()).digest())
    for name, pattern in classes.items():
        seen: set[bytes] = set()
        for path in filter(re.compile(pattern).match, paths):
            data = (source / path).read_bytes()
            if len(seen) == count or data in seen:
                continue
            try:
                drawing = decode(data)
            except BadImageError:  # a few are too large
                continue
            seen.add(data)
            drawing = drawing.crop(ImageOps.invert(drawing).getbbox())  # many lie small on an empty page
            yield f"test/{name}/{Path(path).stem}.jpg", ImageOps.pad(drawing, (CLIPART_SIDE,) * 2, color="white")


def store(name: str, images: Iterator[tuple[str, Image.Image]], origin: str, order: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for path, image in images:
            (Path(folder) / path).parent.mkdir(parents=True, exist_ok=True)
            image.save(Path(folder) / path, quality=90)
        listing = folders.read(Path(folder))
        listing.layout, listing.order = origin, order
        print(name, ingest(listing, Choices(), OUT / name).card.counts)


if __name__ == "__main__":
    share = Path(sys.argv[1])
    shutil.rmtree(OUT, ignore_errors=True)
    store("fashion-mnist", fashion_images(share / "datasets/fashion-mnist"), "a Fashion-MNIST sample", list(FASHION))
    for dataset, (per_class, patterns) in CLIPART.items():
        drawings = clipart_images(share / "openclipart/png", per_class, patterns)
        store(dataset, drawings, "an Open Clip Art sample", list(patterns))
