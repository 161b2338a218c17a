"""The training images' features, as a bounded number of rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from keepsight.methods.parts.clusters import group_means, group_sums, k_means

UNMERGED_SHARE = 4  # one in so many of a class's rows stays a single image, so that held-out scores are honest


@dataclass(frozen=True)
class Rows:
    """One class. A row is the mean of the images that it stands for."""

    features: Tensor  # float16 [n, all depths' widths]
    counts: Tensor  # [n]

    def __len__(self) -> int:
        return len(self.counts)

    def __add__(self, other: "Rows") -> "Rows":
        return Rows(torch.cat([self.features, other.features]), torch.cat([self.counts, other.counts]))

    @classmethod
    def of_images(cls, features: Tensor) -> "Rows":
        return cls(features.half(), torch.ones(len(features)))

    def merged(self, most: int, widths: Sequence[int]) -> "Rows":
        """At most `most` rows. The first few stay, and k-means merges the others, with all depths counting the same."""
        if len(self) <= most:
            return self
        spared = most // UNMERGED_SHARE
        features, counts = self.features[spared:].float(), self.counts[spared:]
        depths = features.split(list(widths), dim=1)
        scaled = torch.cat([x / (x - x.mean(0)).norm().clamp(min=1e-6) for x in depths], dim=1)
        groups = k_means(scaled, counts, most - spared)
        centres = Rows(group_means(features, counts, groups).half(), group_sums(counts, groups))
        return Rows(self.features[:spared], self.counts[:spared]) + centres


def shuffled(features: Tensor) -> Tensor:
    """The positions of these rows [n, d], in an order that looks random and that their content alone decides."""
    keys = np.ascontiguousarray(features.float().numpy()).view(np.uint32).sum(1, dtype=np.uint32)
    return torch.from_numpy((keys * np.uint32(2654435761)).argsort(kind="stable"))


@dataclass(frozen=True)
class Memory:
    """All classes' rows, in label order."""

    features: Tensor  # float16 [N, all depths' widths]
    counts: Tensor  # [N]
    sizes: Tensor  # [C]: each class's number of rows

    @classmethod
    def of(cls, classes: Sequence[Rows]) -> "Memory":
        features, counts = torch.cat([one.features for one in classes]), torch.cat([one.counts for one in classes])
        return cls(features, counts, torch.tensor([len(one) for one in classes]))

    def classes(self) -> list[Rows]:
        sizes = self.sizes.tolist()
        return [Rows(*parts) for parts in zip(self.features.split(sizes), self.counts.split(sizes), strict=True)]

    @property
    def labels(self) -> Tensor:
        return torch.repeat_interleave(self.sizes)

    @property
    def places(self) -> Tensor:
        """Each row's place in its class, from 0. [N]."""
        return torch.cat([torch.arange(size) for size in self.sizes.tolist()])

    def places_by_content(self) -> Tensor:
        """As `places`, in an order that the features alone decide. The unmerged rows still come first."""
        keys = self.features.float().sum(1).masked_fill(~self.unmerged, torch.inf)
        return torch.cat([own.argsort(stable=True).argsort() for own in keys.split(self.sizes.tolist())])

    @property
    def unmerged(self) -> Tensor:
        """The single images that lead each class. A later one is an outlier that k-means left alone. bool [N]."""
        return torch.cat([(rows.counts > 1).cumsum(0) == 0 for rows in self.classes()])
