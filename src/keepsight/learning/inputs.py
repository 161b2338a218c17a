"""What a method is given: images, class names and a task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch
from torch import Tensor

from keepsight.artifacts.images import Blob
from keepsight.artifacts.marks import ABSENT
from keepsight.backbones.backbone import Backbone


def _no_inner(blobs: Sequence[Blob]) -> Tensor:
    return torch.empty(len(blobs), 0, 0)


@dataclass(frozen=True)
class Images:
    """Images without their labels, and without the name of their task or dataset."""

    blobs: Sequence[Blob]
    frozen: Tensor  # [N, D]: the untouched image tower's features, not normalised
    read_inner: Callable[[Sequence[Blob]], Tensor] = _no_inner

    def __len__(self) -> int:
        return len(self.blobs)

    def __getitem__(self, positions: Tensor) -> "Images":
        blobs = [self.blobs[position] for position in positions.tolist()]
        return Images(blobs, self.frozen[positions], self.read_inner)

    def inner(self) -> Tensor:
        """-> [N, taps, width], on the CPU: the untouched tower's mean token at several depths.

        Only a ViT has taps. The rows of a second tower follow them, and `Method.second_features` gives those alone.
        """
        return self.read_inner(self.blobs)

    @staticmethod
    def join(parts: Sequence["Images"]) -> "Images":
        """For parts that come from one reader."""
        blobs = [blob for part in parts for blob in part.blobs]
        return Images(blobs, torch.cat([part.frozen for part in parts]), parts[0].read_inner)


class LazyImages(Images):
    """Most methods that tune a tower never ask for frozen features, so those are computed on demand."""

    def __init__(self, blobs: Sequence[Blob], encode: Callable[[], tuple[Tensor, Tensor]]) -> None:
        """`encode` gives all the images' features [N, D], and their inner ones [N, taps, width]."""
        vars(self).update(blobs=blobs, encode=cache(encode), rows={blob: row for row, blob in enumerate(blobs)})

    @property
    def frozen(self) -> Tensor:
        features: Tensor = vars(self)["encode"]()[0]
        return features

    def read_inner(self, blobs: Sequence[Blob]) -> Tensor:
        inner: Tensor = vars(self)["encode"]()[1]
        return inner[[vars(self)["rows"][blob] for blob in blobs]].cpu().float()


@dataclass(frozen=True)
class Classes:
    """Class names, with the prompts that stand for each."""

    names: tuple[str, ...]
    prompts: tuple[tuple[str, ...], ...]
    frozen: Tensor  # [C, D]: the untouched text tower's unit features, for the dataset's own prompts
    ids: tuple[str, ...] = ()  # DATASET/NAME, which lasts whatever the order. A name from no dataset is its own id.
    frozen_fits: bool = False  # True promises that `frozen` is of these very `prompts`, whatever their wording

    def __post_init__(self) -> None:
        object.__setattr__(self, "ids", self.ids or self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, part: slice) -> "Classes":
        return Classes(self.names[part], self.prompts[part], self.frozen[part], self.ids[part], self.frozen_fits)

    def at(self, places: Sequence[int]) -> "Classes":
        return Classes.join([self[place : place + 1] for place in places])

    def worded(self, template: str | None) -> "Classes":
        """The same classes under one template, or under their own prompts if it is None."""
        return self if template is None else replace(self, prompts=fill([template], self.names), frozen_fits=False)

    @staticmethod
    def join(parts: Sequence["Classes"]) -> "Classes":
        return Classes(
            tuple(name for part in parts for name in part.names),
            tuple(prompts for part in parts for prompts in part.prompts),
            torch.cat([part.frozen for part in parts]),
            tuple(one for part in parts for one in part.ids),
            all(part.frozen_fits for part in parts),
        )


@dataclass(frozen=True)
class Task:
    """One task's training images. Labels index `seen`, whose last classes are the new ones."""

    images: Images
    labels: Tensor  # [N]; with several labels an image, 0 or 1 for each new class, [N, new]
    seen: Classes
    first: int  # the label of the first new class; 0 in a task that revisits, whose images may be of any class
    views: Tensor  # [M, views, D]: frozen features of the changed copies that the method asked for
    view_rows: Tensor  # [N]: each image's row in `views`, or -1
    # Only with several labels an image:
    marks: Tensor | None = None  # [N, new], as in artifacts/marks.py. A label is 0 also where it is not checked.
    groups: Tensor | None = None  # [N]: copies and other related images have one number

    number: int = 1  # its place among the tasks, from 1
    # For a method that `takes_unlabelled`: all photos without a label so far. They may show anything.
    unlabelled: Images | None = None

    @property
    def new(self) -> Classes:
        return self.seen[self.first :]

    @property
    def checked(self) -> Tensor:
        """bool, in the shape of `labels`: which of them someone has checked."""
        return torch.ones_like(self.labels, dtype=torch.bool) if self.marks is None else self.marks >= ABSENT

    def at(self, rows: Tensor) -> "Task":
        """With only the images at these positions."""
        marks, groups = (None if column is None else column[rows] for column in (self.marks, self.groups))
        images, labels, view_rows = self.images[rows], self.labels[rows], self.view_rows[rows]
        return replace(self, images=images, labels=labels, view_rows=view_rows, marks=marks, groups=groups)

    def by_class(self, rows: Tensor) -> list[Tensor]:
        """One row per image, [N, ...] -> the rows of each new class."""
        return [rows[self.labels == label] for label in range(self.first, len(self.seen))]


class PixelExamples:
    """Batches of (uint8 pixels, labels, ...) for `Trainer.fit`, decoded when they are asked for."""

    def __init__(self, backbone: Backbone, images: Images, *columns: Tensor, originals: bool = False) -> None:
        """Each column has one row per image, and the first holds the labels.

        With `originals`, a list of images at their own sizes takes the place of the pixels, for `augmented` to resize.
        """
        self._decode = backbone.originals if originals else backbone.pixels
        self._blobs, self._columns = images.blobs, columns

    def __len__(self) -> int:
        return len(self._blobs)

    def __getitem__(self, positions: Tensor) -> tuple[Any, ...]:
        blobs = [self._blobs[position] for position in positions.tolist()]
        return self._decode(blobs), *(column[positions] for column in self._columns)


def fill(templates: Sequence[str], names: Sequence[str]) -> tuple[tuple[str, ...], ...]:
    """Each name in every template. Braces in a name or elsewhere in a template stay text."""
    return tuple(tuple(template.replace("{}", name) for template in templates) for name in names)
