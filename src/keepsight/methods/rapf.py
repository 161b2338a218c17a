"""RAPF (Huang et al., ECCV 2024): a linear map on frozen features, with replay and fusion.

See docs/methods/frozen-rivals.md.
"""

from collections.abc import Set
from dataclasses import dataclass
from typing import ClassVar

import gin
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize
from torch.utils.data import TensorDataset

from keepsight.artifacts.facts import Change
from keepsight.backbones.backbone import Backbone
from keepsight.learning.inputs import Classes, Images, Task
from keepsight.learning.method import Method, cosines
from keepsight.learning.trainer import Phase, Terms, Trainer, step_decay
from keepsight.methods.parts.gaussians import ClassGaussians


def fuse(old: Tensor, new: Tensor, bias: float) -> Tensor:
    """Keep most of each change, in the basis of the old map's left singular vectors, and all of the largest. [D, D]."""
    basis = torch.linalg.svd(old.cpu()).U.to(old.device)
    change = basis.T @ (new - old)
    mask = (bias + change.abs() / change.abs().max().clamp(min=1e-12)).clamp(max=1)
    return old + torch.matmul(basis, mask * change)


def separation_loss(adapted: Tensor, old_texts: Tensor, new_texts: Tensor, margin: float) -> Tensor:
    """Draws of old classes [P, n, D] should be nearer their own text [P, D] than its new neighbour's [P, D]."""
    return (margin + (normalize(adapted, dim=2) * (new_texts - old_texts)[:, None]).sum(2)).relu().mean()


@gin.configurable
@dataclass(kw_only=True, eq=False)
class Rapf(Method):
    resumes: ClassVar[bool] = True
    supports: ClassVar[Set[Change]] = frozenset({"add", "single"})

    # gin/rapf.gin says what each means.
    epochs: NonNegativeInt
    milestones: list[PositiveInt]
    batch_size: PositiveInt
    lr: NonNegativeFloat
    replayed_classes: PositiveInt
    draws: PositiveInt
    neighbour_distance: NonNegativeFloat
    neighbour_draws: PositiveInt
    margin: NonNegativeFloat
    fusion_bias: NonNegativeFloat
    identity_start: bool

    def attach(self, backbone: Backbone) -> None:
        super().attach(backbone)
        dim = backbone.info.embed_dim
        self.learned.map = nn.Linear(dim, dim, bias=False)
        self.learned.gaussians = ClassGaussians(dim)
        if self.identity_start:
            nn.init.eye_(self.learned.map.weight)

    def learn(self, task: Task, trainer: Trainer) -> None:
        texts, mapping, gaussians = self.frozen_texts(task.seen), self.learned.map, self.learned.gaussians
        old, new = (torch.cdist(texts[: task.first], texts[task.first :]) < self.neighbour_distance).nonzero().T
        turns, before = torch.randperm(task.first), mapping.weight.clone()
        kept = {"turn": 0}  # the old classes are replayed in turn

        def loss(features: Tensor, labels: Tensor) -> Terms:
            if task.first:
                replayed = turns[(kept["turn"] + torch.arange(self.replayed_classes)) % task.first].to(labels.device)
                kept["turn"] += self.replayed_classes
                features = torch.cat([features, gaussians.draw(replayed, self.draws).flatten(0, 1)])
                labels = torch.cat([labels, replayed.repeat_interleave(self.draws)])
            logits = self.backbone.info.logit_scale * cosines(mapping(features), texts)
            terms = {"classification": cross_entropy(logits, labels)}
            if len(old):
                adapted = mapping(gaussians.draw(old, self.neighbour_draws))
                terms["separation"] = separation_loss(adapted, texts[old], texts[task.first + new], self.margin)
            return terms

        phase = Phase("map", self.epochs, self.batch_size, step_decay(self.milestones, self.epochs))
        optimizer = torch.optim.Adam(mapping.parameters(), self.lr)
        trainer.fit(phase, TensorDataset(task.images.frozen, task.labels), loss, optimizer, kept=kept)
        if task.first:
            mapping.weight.copy_(fuse(before, mapping.weight, self.fusion_bias))
        gaussians.add(task.by_class(task.images.frozen))
        trainer.log["neighbour_pairs"] = len(old)

    def has_fixed_towers(self) -> bool:
        return True

    def score(self, images: Images, classes: Classes) -> Tensor:
        return cosines(self.learned.map(images.frozen), self.frozen_texts(classes))

    def scorer(self, classes: Classes) -> nn.Module | None:
        return self.feature_scorer(classes)

    def softmax_factor(self, classes: Classes) -> float | None:
        return self.backbone.info.logit_scale
