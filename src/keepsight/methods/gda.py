"""Gaussian discriminant analysis on frozen features: class means, and one covariance for all classes.

The sums that it keeps are exact, so after any split into tasks it equals the fit to all data at once.
"""

from dataclasses import dataclass

import gin
import torch
from pydantic import PositiveFloat
from torch import Tensor
from torch.nn.functional import normalize

from keepsight.backbones.backbone import Backbone
from keepsight.learning.inputs import Images, Task
from keepsight.learning.trainer import Trainer
from keepsight.methods.parts.heads import FrozenHeadMethod


@gin.configurable
@dataclass(kw_only=True, eq=False)
class Gda(FrozenHeadMethod):
    shrinkage: PositiveFloat  # times the mean variance, added to the covariance's diagonal

    def attach(self, backbone: Backbone) -> None:
        super().attach(backbone)
        # In float64, and so on the CPU: MPS has no such type.
        dim = backbone.info.embed_dim
        self.means = torch.empty(0, dim, dtype=torch.float64)
        self.scatter = torch.zeros(dim, dim, dtype=torch.float64)

    def learn(self, task: Task, trainer: Trainer) -> None:
        classes = task.by_class(_unit(task.images))
        centred = torch.cat([members - members.mean(0) for members in classes])
        self.means = torch.cat([self.means, torch.stack([members.mean(0) for members in classes])])
        self.scatter = self.scatter + centred.T @ centred

    def head_scores(self, images: Images) -> Tensor:
        """Log-likelihoods up to scale and shift, with all classes equally likely."""
        identity = torch.eye(len(self.scatter), dtype=torch.float64)
        spread = self.scatter.diagonal().mean().clamp(min=1e-12)  # 0 with one image a class
        weights: Tensor = torch.linalg.solve(self.scatter / spread + self.shrinkage * identity, self.means.T)
        return (_unit(images) @ weights - (self.means.T * weights).sum(0) / 2).float()

    def state(self) -> dict[str, Tensor]:
        return {"means": self.means, "scatter": self.scatter}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.means, self.scatter = state["means"], state["scatter"]


def _unit(images: Images) -> Tensor:
    return normalize(images.frozen.cpu().double(), dim=1)
