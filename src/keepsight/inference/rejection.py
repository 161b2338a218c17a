"""Which photos are unlike every learned class. The test is the same for all methods."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np
import torch
from torch import Tensor

from keepsight.artifacts.novelty import NEVER_HELD, STRANGER, Familiar, Novelty
from keepsight.data.sampling import fair_share, leaders, ranks
from keepsight.errors import KeepsightError
from keepsight.learning.novelty import NoveltyTest, depths, share_below
from keepsight.metrics.answers import USUAL_REJECT_RATE
from keepsight.metrics.arrays import Array, unit
from keepsight.metrics.novelty import Gaussians

# The kernel's time grows with the cube of its rows. With more classes, Gaussians take its place.
MOST_ROWS, LEAST_SHARE, MOST_CLASSES, MOST_STRANGERS = 2048, 4, 1024, 1024
GAUSSIANS_SHARE = 8
FOLDS = 16
UNFITTED = (
    "This model cannot reject, because the features of some of its photos were not kept. "
    "Learn all of them again: refresh and run its project and export it, or call `fit`."
)
_NO_KERNEL = f"a model of at most {MOST_CLASSES:,} classes, from a release after 0.4.0"

Features = Callable[[Array], tuple[Array, Array]]  # a mask of photos -> outputs [n, D], and inner [n, taps, width]
Measure = Callable[[Tensor, Tensor], Tensor]  # those two -> the novelty [n]


def fitted(labels: Array, groups: Sequence[Hashable], texts: Array, features: Features, second_width: int) -> Novelty:
    """From the training photos, and from taught strangers, whose label is STRANGER."""
    is_stranger, classes = labels == STRANGER, len(texts)
    numbers = np.where(is_stranger, classes, labels)
    # A copy that is held out from its own original looks too familiar, and would make the threshold too strict.
    firsts, group_of = np.unique(leaders(list(zip(numbers.tolist(), groups, strict=True))), return_inverse=True)
    places = ranks(numbers[firsts], seed=0)[group_of]
    if classes > MOST_CLASSES:
        if is_stranger.any():
            raise KeepsightError(f"Strangers can be taught to {_NO_KERNEL}.")
        kept = ranks(labels, seed=0) < GAUSSIANS_SHARE
        return Gaussians.fit(_all_depths(*features(kept)), labels[kept], places[kept], texts)
    share = max(fair_share(np.bincount(labels[~is_stranger]).tolist(), MOST_ROWS), LEAST_SHARE)
    kept = ranks(numbers, seed=0) < np.where(is_stranger, MOST_STRANGERS, share)
    numbers, folds = numbers[kept], places[kept] % FOLDS
    filled = np.bincount(np.unique(np.column_stack([numbers, folds]), axis=0)[:, 0])  # each class's folds
    outputs, inner = features(kept)
    rows = depths(torch.from_numpy(outputs), torch.from_numpy(inner), second_width)
    return Familiar(
        rows=torch.cat(rows, dim=1).half().numpy(),
        labels=labels[kept],
        folds=np.where(filled[numbers] > 1, folds, NEVER_HELD),
        texts=texts,
        widths=[x.shape[1] for x in rows],
        second_width=second_width,
    )


def measure(novelty: Novelty, classes: Sequence[int] | None = None) -> Measure | None:
    """Among these of the learned classes, or among all. None if no photo could be held out to judge by."""
    if isinstance(novelty, Familiar):
        test = NoveltyTest(novelty if classes is None else novelty.among(classes))
        return test if len(test.held_out) else None
    if classes is not None:
        raise KeepsightError(f"To reject among only some of the classes, it takes {_NO_KERNEL}.")

    def by_gaussians(outputs: Tensor, inner: Tensor) -> Tensor:
        distances = novelty.distances(_all_depths(outputs.numpy(), inner.numpy()))
        return share_below(torch.from_numpy(distances), torch.tensor(novelty.held_out))

    return by_gaussians if len(novelty.held_out) else None


def required(novelty: Novelty | None, found: Measure | None) -> Measure:
    if novelty is None:
        raise KeepsightError(UNFITTED)
    if found is None:
        raise KeepsightError(
            "To reject images, the model needs a class with at least two training images that are not copies."
        )
    return found


@torch.no_grad()
def novelties(found: Measure, outputs: Tensor, inner: Tensor) -> Array:
    """-> [N], in parts that keep a table of photos by rows small."""
    parts = zip(outputs.cpu().split(1024), inner.split(1024), strict=True)
    return torch.cat([found(*part) for part in parts]).double().numpy()


def rate_of(reject: bool | float) -> float | None:
    """None if nothing is to be rejected."""
    if isinstance(reject, bool):
        return USUAL_REJECT_RATE if reject else None
    if not (isinstance(reject, float) and 0 < reject < 1):
        raise KeepsightError("The reject rate is a share between 0 and 1, such as 0.05.")
    return reject


def _all_depths(outputs: Array, inner: Array) -> list[Array]:
    return [unit(outputs), *unit(inner.astype(np.float32)).swapaxes(0, 1)]
