"""What methods with a classifier of their own share."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from keepsight.backbones import second_tower
from keepsight.errors import KeepsightError
from keepsight.learning.inputs import Classes, Images
from keepsight.learning.method import Method, cosines


@dataclass(kw_only=True, eq=False)
class HeadMethod(Method):
    """The head answers when every name that is asked about is learned. Otherwise the text tower does."""

    needs_text: ClassVar[bool] = False

    @abstractmethod
    def head_scores(self, images: Images) -> Tensor:
        """-> [N, C], for the classes in `self.known`."""

    def head_factor(self) -> float:
        """What turns `head_scores` into logits."""
        return 1.0

    def softmax_factor(self, classes: Classes) -> float | None:
        return self.head_factor() if all(self.labels_of(classes.names)) else self.backbone.info.logit_scale

    def falls_back_on_texts(self) -> bool:
        return type(self).score is HeadMethod.score

    def text_scores(self, images: Images, classes: Classes) -> Tensor:
        return cosines(self.backbone.encode_images(images.blobs), classes.frozen)

    def score(self, images: Images, classes: Classes) -> Tensor:
        if classes.names == self.known:
            return self.head_scores(images)
        if all(labels := self.labels_of(classes.names)):
            return by_name(self.head_scores(images), labels, unseen=0.0)
        if not self.backbone.info.has_text:
            raise KeepsightError(f"{self.backbone.info.name} has no text tower, so it scores learned classes only.")
        return self.text_scores(images, classes)


@dataclass(kw_only=True, eq=False)
class FrozenHeadMethod(HeadMethod):
    """A head on the cached features of the untouched image tower."""

    caveats: ClassVar[tuple[str, ...]] = (
        "For class names that it has not learned, this method falls back to the frozen model. "
        "Its SCR on such sets is 0 by construction.",
    )

    def scorer(self, classes: Classes) -> nn.Module | None:
        return self.feature_scorer(classes)

    def text_scores(self, images: Images, classes: Classes) -> Tensor:
        return cosines(images.frozen, classes.frozen)

    @property
    def output_width(self) -> int:
        """Of `unit_outputs`."""
        return self.backbone.info.embed_dim + self.backbone.info.second_width

    def unit_outputs(self, images: Images, first: Tensor | None = None) -> Tensor:
        """-> unit [N, output_width], on the CPU: the outputs of all image towers, which count the same.

        `first` [N, D] takes the place of the first tower's.
        """
        outputs = normalize((images.frozen if first is None else first).cpu(), dim=1)
        if not self.backbone.info.second_width:
            return outputs
        return torch.cat([outputs, normalize(self.second_features(images)[:, 0], dim=1)], dim=1) / math.sqrt(2)


def by_name(scores: Tensor, labels: Sequence[Sequence[int]], unseen: Tensor | float) -> Tensor:
    """Scores of the learned classes [N, K] -> a column for each name [N, C], which is `unseen` if it has no label."""
    pairs = [(column, label) for column, group in enumerate(labels) for label in group]
    columns, chosen = torch.tensor(pairs, dtype=torch.long, device=scores.device).view(-1, 2).T
    result = scores.new_zeros(scores.shape[0], len(labels)) + unseen
    return result.scatter_reduce(1, columns.expand(scores.shape[0], -1), scores[:, chosen], "amax", include_self=False)


def unit_depths(images: Images, with_inner: bool, second_width: int = 0) -> list[Tensor]:
    """Unit [N, d] at each depth, on the CPU. The first is the tower's output, where the texts are too.

    With a `second_width`, the rows of that second tower come last.
    """
    depths = [images.frozen.cpu()]
    if with_inner or second_width:
        taps, second = second_tower.parted(images.inner(), second_width)
        depths += [*(taps.unbind(1) if with_inner else ()), *second.unbind(1)]
    return [normalize(x, dim=1) for x in depths]


def is_learned(labels: Sequence[Sequence[int]]) -> Tensor:
    """-> bool [C], on the CPU."""
    return torch.tensor([bool(group) for group in labels])


def in_parts(images: Images, size: int = 1024) -> list[Images]:
    """So that a table of images by stored rows stays small."""
    if len(images) <= size:
        return [images]
    return [images[rows] for rows in torch.arange(len(images)).split(size)]
