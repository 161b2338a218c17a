"""What methods with a classifier of their own share."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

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

    def text_scores(self, images: Images, classes: Classes) -> Tensor:
        return cosines(self.backbone.encode_images(images.blobs), classes.frozen)

    def labels_of(self, names: Sequence[str]) -> list[list[int]]:
        """Each name's labels: none if it is unseen, and several where two datasets have a class of that name."""
        labels: dict[str, list[int]] = {}
        for label, name in enumerate(self.known):
            labels.setdefault(name.casefold(), []).append(label)
        return [labels.get(name.casefold(), []) for name in names]

    def score(self, images: Images, classes: Classes) -> Tensor:
        if classes.names == self.known:
            return self.head_scores(images)
        if all(labels := self.labels_of(classes.names)):
            scores = self.head_scores(images)
            return torch.stack([scores[:, group].amax(1) for group in labels], dim=1)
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

    def text_scores(self, images: Images, classes: Classes) -> Tensor:
        return cosines(images.frozen, classes.frozen)
