"""The frozen features of the studies' datasets. Each is encoded once, and all runs then work in memory."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import torch

from keepsight.artifacts.layout import Layout
from keepsight.artifacts.shards import Shards
from keepsight.artifacts.storage import read_arrays, write_arrays
from keepsight.artifacts.store import Card
from keepsight.data.sampling import ranks, scored_images
from keepsight.data.sharding import write_shards
from keepsight.features.encoder import encoded
from keepsight.features.store import MemoryStore
from keepsight.inference.frozen_model import FrozenModel
from keepsight.pictures.rendering import Rendering

# Every choice of design or setting is made on training and validation images of the first two groups. The other two
# are scored only when all is fixed.
PRACTICAL = ("grocery", "neu-steel", "seedlings", "magnetic-tile")
DESIGN = ("eurosat-coop", "flowers102-coop", "dtd", "fashion", "cifar10")
NEW = ("rice-pests", "deep-pcb", "trashnet")
HELD_OUT = ("cifar100", "mnist", "caltech101-coop", "pacs")

PAIR = "clip-vit-b32-dinov2-s"
SEEDS, MOST_SHOTS = 3, 16
# The training images a class that are encoded beside those of the draws, for inboxes and larger classes.
POOLS = dict.fromkeys((*PRACTICAL, *NEW), 200) | dict.fromkeys(("eurosat-coop", "fashion", "cifar10"), 60)
MOST_SCORED = {"test": {"eurosat-coop": 200}, "val": {"eurosat-coop": 30, "flowers102-coop": 4}}
WHOLE = Rendering("whole")


@dataclass(frozen=True)
class Photos:
    labels: np.ndarray  # [N]
    outputs: np.ndarray  # [N, D]
    inner: np.ndarray  # [N, taps, width]
    ranks: np.ndarray  # [N, SEEDS]: a draw of n shots has those below n, as in a project with that `shots_seed`

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, chosen: np.ndarray) -> "Photos":
        return Photos(*(column[chosen] for column in vars(self).values()))

    def __add__(self, other: "Photos") -> "Photos":
        return Photos(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def draw(self, shots: int | np.ndarray, seed: int) -> "Photos":
        """`shots` is one number, or one for each photo."""
        return self[self.ranks[:, seed] < shots]


class Samples:
    """Those of one backbone. They stay in the project's `features/`. Delete that when the encoder changes."""

    def __init__(
        self,
        project: Path,
        backbone: str,
        precision: str = "bfloat16",
        size: int | None = 224,
        kept_in: Path | None = None,
    ) -> None:
        self.layout = Layout(project)
        self._folder = kept_in or project / "features" / f"{Path(backbone).name}-{precision}"
        self.model = FrozenModel.named(backbone, self.layout.pipeline / "backbones.yaml", size, precision, WHOLE)
        self.photos, self.texts, self.card = lru_cache(12)(self._photos), cache(self._texts), cache(self._card)

    def chosen(self, dataset: str, shards: Shards, split: str, places: np.ndarray) -> np.ndarray:
        """The ids of the images to encode. `places` has their ranks in each draw."""
        if split == "train":
            return np.flatnonzero((places.min(1) < MOST_SHOTS) | (places[:, 0] < POOLS.get(dataset, 0)))
        side = "test" if split == "test" else "validation"
        return scored_images(shards, MOST_SCORED[split].get(dataset), None, side, 0).ids

    def _card(self, dataset: str) -> Card:
        return Card.load(self.layout.data / dataset)

    def _photos(self, dataset: str, split: str) -> Photos:
        return Photos(**self._kept(f"{dataset}.{split}", lambda: vars(self._encoded(dataset, split))))

    def _texts(self, dataset: str) -> np.ndarray:
        card = self.card(dataset)
        kept = self._kept(f"{dataset}.texts", lambda: {"texts": self.model.texts(card.templates, card.classes)})
        return kept["texts"]

    def _kept(self, name: str, make: Callable[[], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
        if not (path := self._folder / f"{name}.safetensors").is_file():
            write_arrays(path, make())
        return read_arrays(path)

    @torch.no_grad()
    def _encoded(self, dataset: str, split: str) -> Photos:
        if not (folder := self.layout.root / "features" / "shards" / dataset).is_dir():
            write_shards(self.layout.data / dataset, folder.with_suffix(".draft"), WHOLE)
            folder.with_suffix(".draft").rename(folder)
        shards = Shards(folder)
        labels = shards.labels(split)
        places = np.column_stack([ranks(labels, seed) for seed in range(SEEDS)])
        ids = self.chosen(dataset, shards, split, places)
        pixels, blobs = shards.pixels(split, ids), shards.blobs(split, ids)
        outputs, inner = zip(*encoded(self.model.untouched, MemoryStore(0), pixels, blobs, WHOLE), strict=True)
        return Photos(labels[ids], np.stack(outputs), np.stack(inner), places[ids])
