"""Made-up photos, their labels for each scenario, and the backbones. The same arguments give the same files."""

import csv
import json
import zlib
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from keepsight.backbones.fetch import save_backbone
from keepsight.backbones.names import resolve
from keepsight.home import HOME
from keepsight.testing import models

LABEL, TAGS, CAPTIONS = SCENARIOS = ("label", "tags", "captions")
CLASSES = 20  # of a small input. One in so many classes has photos from a phone.
PHONE_SIZE, SIZES = (4032, 3024), [(160, 120), (120, 160), (192, 108), (128, 128)]
_ADJECTIVES = "woven knitted dyed faded pleated quilted printed brushed waxed frayed"
_CLOTHS = "linen denim tweed velvet satin canvas flannel chiffon damask corduroy"
_CLOTHS += " muslin taffeta jersey brocade burlap fleece gingham organza poplin twill"
NAMES = [" ".join(words) for words in product(_ADJECTIVES.split(), _CLOTHS.split())]


@dataclass(frozen=True)
class Batch:
    """Labelled photos, both as Keepsight reads them and as a list for the plain script."""

    folder: Path

    @property
    def photos(self) -> Path:
        return self.folder / "photos"

    @property
    def listing(self) -> Path:
        return self.folder / "labels.json"

    def labelled(self) -> dict[str, str | list[str]]:
        return json.loads(self.listing.read_text(encoding="utf-8"))


class Supply:
    """It draws each photo once, and links it into every batch that has it."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def batch(self, scenario: str, part: str, classes: int, each: int, times: int = 1) -> Batch:
        """It has `times` a set of `each` photos a class. Batches of another `part` have other photos."""
        batch = Batch(self._root / f"{scenario}-{part}-{classes}-{each}-{times}")
        if batch.folder.is_dir():
            return batch
        labelled: dict[str, str | list[str]] = {}
        rows = []
        for label, turn, number in product(range(classes), range(times), range(each)):
            shown = [label, (label + 1 + turn + number % 7) % classes] if number % 2 else [label]
            names = list(dict.fromkeys(NAMES[place] for place in shown))
            is_from_phone = part in ("learned", "asked") and label % CLASSES == number == 0
            drawn = self._drawn(f"{part}-{label}-{turn}-{number}", shown, is_from_phone)
            path = batch.photos / (names[0] if scenario == LABEL else "") / drawn.name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.hardlink_to(drawn)
            labelled[str(path)] = names if scenario == TAGS else names[0]
            if scenario == TAGS:
                rows.append({"image": path.name, "tags": "; ".join(names)})
            elif scenario == CAPTIONS:
                row = {"image": path.name, "caption": f"A piece of {' on '.join(names)}.", "topic": names[0]}
                rows.append(row | {"split": "test" if number == 2 else "train"})
        if rows:
            with (batch.photos / "labels.csv").open("w", encoding="utf-8", newline="") as file:
                table = csv.DictWriter(file, rows[0])
                table.writeheader()
                table.writerows(rows)
        batch.listing.write_text(json.dumps(labelled), encoding="utf-8")
        return batch

    def _drawn(self, name: str, shown: list[int], is_from_phone: bool) -> Path:
        seed = zlib.crc32(name.encode())
        path = self._root / "drawn" / f"{name}.{'png' if seed % 10 == 0 and not is_from_phone else 'jpg'}"
        if not path.is_file():
            path.parent.mkdir(parents=True, exist_ok=True)
            _cloth(shown, PHONE_SIZE if is_from_phone else SIZES[seed % len(SIZES)], seed).save(path, quality=90)
        return path


def _cloth(shown: list[int], size: tuple[int, int], seed: int) -> Image.Image:
    """Each class has its colours and its weave. Stains and grain make each photo unlike the others."""
    random, places = np.random.default_rng(seed), np.mgrid[0:1:32j, 0:1:32j]
    cells = random.normal(0, 14, (8, 8, 3)).repeat(4, 0).repeat(4, 1)
    for label, share in zip(shown, (0.6, 0.4) if len(shown) > 1 else (1.0,), strict=True):
        own = np.random.default_rng(label)
        weave = np.sin(np.tensordot(own.uniform(-30, 30, 2), places, 1) + random.uniform(0, 2 * np.pi))
        cells += share * (own.uniform(60, 195, 3) + weave[..., None] * own.uniform(-30, 30, 3))
    smooth = Image.fromarray(cells.clip(0, 239).astype(np.uint8)).resize(size, Image.Resampling.BILINEAR)
    return Image.fromarray(np.asarray(smooth) + random.integers(0, 16, (size[1], size[0], 1), np.uint8))


def tiny_backbones(root: Path) -> tuple[str, str]:
    """The names of one that classifies, and of one that writes text."""
    (captioner := root / "tiny-captioner").mkdir()
    return (
        f"local-dir:{models.save_clip(root / 'tiny-clip')}",
        f"transformers:local-dir:{models.save_smolvlm(captioner)}",
    )


def save_for_open_clip(backbone: str, out: Path) -> None:
    save_backbone(backbone, resolve(backbone, HOME / "pipeline/backbones.yaml"), out)
