"""Gaussian discriminant analysis on frozen features: class means, and one covariance for all classes.

The sums that it keeps are exact, so after any split into tasks it equals the fit to all data at once.
"""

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
from keepsight.learning.inputs import Images, Task
from keepsight.learning.trainer import Trainer
from keepsight.methods.parts.heads import FrozenHeadMethod

MEANS_LEAD = 8.0  # over the next class, on average


@gin.configurable
@dataclass(kw_only=True, eq=False)
class Gda(FrozenHeadMethod):
    supports: ClassVar[Set[Change]] = frozenset({"add", "edit"})

    shrinkage: PositiveFloat  # times the mean variance, added to the covariance's diagonal

    def attach(self, backbone: Backbone) -> None:
        super().attach(backbone)
        # In float64, and so on the CPU: MPS has no such type.
        dim = self.output_width
        self.means = torch.empty(0, dim, dtype=torch.float64)
        self.scatter = torch.zeros(dim, dim, dtype=torch.float64)

    def learn(self, task: Task, trainer: Trainer) -> None:
        classes = task.by_class(self.unit_outputs(task.images, task.images.frozen.cpu().double()))
        centred = torch.cat([members - members.mean(0) for members in classes])
        self.means = torch.cat([self.means, torch.stack([members.mean(0) for members in classes])])
        self.scatter = self.scatter + centred.T @ centred
        vars(self).pop("linear", None)

    def head_scores(self, images: Images) -> Tensor:
        """Log-likelihoods up to scale and shift, with all classes equally likely."""
        weights, offsets = self.linear
        return (self.unit_outputs(images, images.frozen.cpu().double()) @ weights - offsets).float()

    @cached_property
    def linear(self) -> tuple[Tensor, Tensor]:
        """The weights [D, C] and offsets [C]."""
        identity = torch.eye(len(self.scatter), dtype=torch.float64)
        spread = self.scatter.diagonal().mean().clamp(min=1e-12)  # 0 with one image a class
        weights: Tensor = torch.linalg.solve(self.scatter / spread + self.shrinkage * identity, self.means.T)
        return weights, (self.means.T * weights).sum(0) / 2

    def head_factor(self) -> float:
        """The true likelihoods are far too sure with few images. So a class's mean gets a fixed lead in logits."""
        scores = self.means @ self.linear[0] - self.linear[1]
        top = scores.topk(min(2, len(scores))).values
        return MEANS_LEAD / max(float((top[:, 0] - top[:, -1]).mean()), 1e-12)

    def state(self) -> dict[str, Tensor]:
        return {"means": self.means, "scatter": self.scatter}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.means, self.scatter = state["means"], state["scatter"]
