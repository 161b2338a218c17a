"""From a plan's parts to the images and classes that a method is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from keepsight.artifacts import embeddings
from keepsight.artifacts.features import Features
from keepsight.artifacts.images import Blob
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.plan_files import Part, firsts
from keepsight.artifacts.shards import Shards
from keepsight.artifacts.views import ViewBank
from keepsight.backbones.backbone import Backbone
from keepsight.learning.inputs import Classes, Images, fill
from keepsight.metrics.arrays import Array


@dataclass(frozen=True)
class Labelled:
    images: Images
    labels: Array  # [N], counted through the parts' classes in order
    ids: Array  # [N], within each image's dataset and split
    parts: Array  # [N], the position of each image's part

    def __getitem__(self, chosen: Array) -> "Labelled":
        """By a mask."""
        images = self.images[torch.from_numpy(np.flatnonzero(chosen))]
        return Labelled(images, self.labels[chosen], self.ids[chosen], self.parts[chosen])


class Reader:
    """Reads parts with their frozen features. `folder` is `Layout.features` or `Layout.zero_shot`."""

    def __init__(
        self, layout: Layout, folder: Callable[[str], Path], device: torch.device, backbone: Backbone | None = None
    ) -> None:
        """`backbone` encodes the names of renamed classes. Only a method that leaves its texts alone has any."""
        self._backbone = backbone
        self._shards = cache(lambda name: Shards(layout.shards(name)))
        self._features = cache(lambda name: Features.load(folder(name)))
        self._layout, self._device, self._folder = layout, device, folder
        self._stored_inner = cache(self._find_inner)
        self._datasets: dict[Path, str] = {}  # by the folder of its shards

    def classes(self, parts: Sequence[Part]) -> Classes:
        return Classes.join([self._classes(part) for part in parts])

    def reference(self, parts: Sequence[Part], template: str | None = None) -> Classes:
        """Learned classes as the frozen model is asked about them: in the method's own wording, if it has one."""
        classes = self.classes(parts)
        if not all("texts" in part.digests for part in parts):
            return classes
        texts = [
            self._texts(part, ViewBank.load_texts(self._layout.views(part.dataset)), [template or "{}"])
            for part in parts
        ]
        return replace(classes, frozen=torch.cat(texts))

    def images(self, parts: Sequence[Part], start: int = 0) -> Labelled:
        """The images of `parts[start:]`."""
        images, columns = [], []
        for position, (part, first) in list(enumerate(zip(parts, firsts(parts), strict=False)))[start:]:
            features = self._features(part.dataset)
            targets = np.array(part.targets(first, features.labels_by_id()), dtype=np.int64)
            rows = np.flatnonzero(targets >= 0)
            images.append(self._images(part.dataset, rows))
            columns.append((targets[rows], features.ids[rows], np.full(len(rows), position)))
        return Labelled(Images.join(images), *map(np.concatenate, zip(*columns, strict=True)))

    def everything(self, dataset: str) -> tuple[Images, Array, Array]:
        """All chosen images of a dataset, their ids [N], and the classes that each shows, bool [N, C]."""
        features = self._features(dataset)
        shown = self._shards(dataset).presence(features.split, features.ids)
        return self._images(dataset, np.arange(len(features.ids))), features.ids, shown

    def views(self, parts: Sequence[Part], chosen: Labelled) -> tuple[Tensor, Tensor]:
        """The views of the chosen images, [M, views, D], and each image's row among them, or -1."""
        found: list[Array] = []
        rows = np.full(len(chosen.ids), -1)
        for position in np.unique(chosen.parts):
            bank = ViewBank.load(self._layout.views(parts[position].dataset))
            have = np.flatnonzero((chosen.parts == position) & np.isin(chosen.ids, bank.ids))
            rows[have] = sum(map(len, found)) + np.arange(len(have))
            found.append(bank.features[np.searchsorted(bank.ids, chosen.ids[have])])
        return torch.tensor(np.concatenate(found), device=self._device), torch.from_numpy(rows)

    def _images(self, dataset: str, rows: Array) -> Images:
        features = self._features(dataset)
        self._datasets[self._layout.shards(dataset)] = dataset
        blobs = self._shards(dataset).blobs(features.split, features.ids[rows])
        return Images(blobs, torch.from_numpy(features.images[rows]).to(self._device), self._read_inner)

    def _read_inner(self, images: Sequence[Blob]) -> Tensor:
        found = [(self._stored_inner(self._datasets[image.path.parent]), image) for image in images]
        return torch.from_numpy(np.stack([embeddings.read(stored[image], *shape) for (stored, shape), image in found]))

    def _find_inner(self, dataset: str) -> tuple[dict[Blob, Blob], list[int]]:
        features, folder = self._features(dataset), self._folder(dataset)
        images = self._shards(dataset).blobs(features.split, features.ids)
        return dict(zip(images, embeddings.blobs(folder), strict=True)), embeddings.shape(folder)

    def _classes(self, part: Part) -> Classes:
        templates = self._shards(part.dataset).card.templates
        texts = self._texts(part, self._features(part.dataset).texts, templates)
        return Classes(tuple(part.names), fill(templates, part.names), texts, tuple(part.ids))

    @torch.no_grad()
    def _texts(self, part: Part, stored: Array, templates: Sequence[str]) -> Tensor:
        texts = torch.tensor(stored[part.labels], device=self._device)
        for place in part.renamed if texts.numel() else ():
            assert self._backbone
            texts[place] = self._backbone.encode_classes(fill(templates, [part.names[place]]))[0]
        return texts
