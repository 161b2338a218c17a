"""The first version of our method: Gaussian heads at five depths, and a test of when an unseen name fits better."""

from collections.abc import Set
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import gin
import torch
from pydantic import PositiveFloat
from torch import Tensor

from keepsight.artifacts.facts import Change
from keepsight.backbones.backbone import Backbone
from keepsight.learning.inputs import Classes, Images, Task
from keepsight.learning.method import cosines
from keepsight.learning.trainer import Trainer
from keepsight.methods.keepsight.levels import Level, Metric, log_radii
from keepsight.methods.parts.heads import FrozenHeadMethod, in_parts, unit_depths

LEAST_SPREAD = 0.05  # of log distances, for the first few images


@gin.configurable
@dataclass(kw_only=True, eq=False)
class Keepsight(FrozenHeadMethod):
    supports: ClassVar[Set[Change]] = frozenset({"add", "edit"})
    caveats: ClassVar[tuple[str, ...]] = (
        "This is keepsight-v1, the first version of the method, which can be worse than the frozen model.",
        "This method leaves the towers untouched. On a set with no learned name its answers are the frozen model's, "
        "so its SCR there is 0 by construction. The open-vocabulary accuracies have no such shortcut.",
    )

    # gin/keepsight-v1.gin says what each means.
    shrinkage: PositiveFloat
    threshold: PositiveFloat
    inner_features: bool
    use_lean: bool
    use_strangeness: bool

    def attach(self, backbone: Backbone) -> None:
        super().attach(backbone)
        self.levels: list[Level] = []
        self.counts = torch.empty(0, dtype=torch.long)  # [C]
        self.radii = torch.zeros(3, dtype=torch.float64)  # of `log_radii`: their number, sum, and sum of squares

    def features(self, images: Images) -> list[Tensor]:
        return unit_depths(images, self.inner_features, self.backbone.info.second_width)

    def learn(self, task: Task, trainer: Trainer) -> None:
        for rows in task.by_class(torch.arange(len(task.images))):
            members = self.features(task.images[rows])
            new = [Level.of_class(x) for x in members]
            self.levels = [old + one for old, one in zip(self.levels, new, strict=True)] if self.levels else new
            self.counts = torch.cat([self.counts, torch.tensor([len(rows)])])
            self.radii = self.radii + torch.linalg.vander(log_radii(members).double(), N=3).sum(0)
        vars(self).pop("metrics", None)

    @cached_property
    def metrics(self) -> list[Metric]:
        return [Metric.of(level, int((self.counts - 1).sum()), self.shrinkage) for level in self.levels]

    def distances(self, features: list[Tensor]) -> Tensor:
        """-> [B, C, levels], squared."""
        return torch.stack([metric.distances(x) for metric, x in zip(self.metrics, features, strict=True)], dim=2)

    def head_scores(self, images: Images) -> Tensor:
        """Log-likelihoods up to a shift, with the levels independent and all classes equally likely."""
        return torch.cat([-self.distances(self.features(part)).sum(2) / 2 for part in in_parts(images)])

    def score(self, images: Images, classes: Classes) -> Tensor:
        labels = self.labels_of(classes.names)
        if all(labels) or not any(labels) or not self.backbone.info.has_text:
            return super().score(images, classes)
        return torch.cat([self.mixed_scores(part, classes.frozen.cpu(), labels) for part in in_parts(images)])

    def mixed_scores(self, images: Images, texts: Tensor, labels: list[list[int]]) -> Tensor:
        """The head picks a learned name, and the texts an unseen one. That wins if the texts and the test agree.

        texts [C, D], and each name's learned labels -> [B, C], with 0 for the best learned name.
        """
        features, rows = self.features(images), torch.arange(len(images.frozen))
        distances, by_text = self.distances(features), self.backbone.info.logit_scale * cosines(features[0], texts)
        column_of, label_of = torch.tensor([(column, one) for column, group in enumerate(labels) for one in group]).T
        head = -distances[:, label_of].sum(2) / 2
        best, choice = head.max(1)
        column, label = column_of[choice], label_of[choice]
        best_unseen, unseen = by_text.index_fill(1, column_of, -torch.inf).max(1)

        step = texts[unseen] - texts[column]
        novelty = self.novelty(features[0], distances[rows, label], label, step)
        needed = self.threshold * self.metrics[0].length(step)
        margin = torch.minimum(best_unseen - by_text[rows, column], novelty - needed)
        scores = by_text + (margin - best_unseen)[:, None]
        return scores.scatter_reduce(1, column_of.expand_as(head), head - best[:, None], "amax", include_self=False)

    def novelty(self, x: Tensor, distances: Tensor, labels: Tensor, directions: Tensor) -> Tensor:
        """Strangeness plus lean, each in standard deviations of the class's own new images. -> [B].

        x [B, D]; its distances [B, levels] to the class `labels`; directions [B, D] from that name to the unseen one.
        """
        typical = torch.tensor([metric.typical for metric in self.metrics]) * (1 + 1 / self.counts[labels, None])
        count, total, squares = self.radii.tolist()
        if not (count and typical.all()):  # nothing is known of a class's extent, so the texts decide
            return torch.full_like(x[:, 0], torch.inf)
        spread = max(squares / count - (total / count) ** 2, LEAST_SPREAD**2) ** 0.5
        strangeness: Tensor = (distances.clamp(min=1e-6) / typical).log().mean(1) / spread
        return self.use_strangeness * strangeness + self.use_lean * self.metrics[0].lean(x, labels, directions)

    def softmax_factor(self, classes: Classes) -> float | None:
        return 1.0 if any(self.labels_of(classes.names)) else self.backbone.info.logit_scale

    def state(self) -> dict[str, Tensor]:
        levels = {f"{key}.{n}": value for n, level in enumerate(self.levels) for key, value in vars(level).items()}
        return {"counts": self.counts, "radii": self.radii, **levels}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.counts, self.radii = state["counts"], state["radii"]
        depth = sum(name.startswith("means.") for name in state)
        self.levels = [Level(state[f"means.{n}"], state[f"scatter.{n}"]) for n in range(depth)]
