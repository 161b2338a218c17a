"""ProKeR (Bendou et al., CVPR 2025): a kernel fit to what zero-shot gets wrong. See docs/methods/frozen-rivals.md."""

import math
from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import gin
import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from keepsight.artifacts.facts import Change
from keepsight.artifacts.views import ViewRequest
from keepsight.backbones.backbone import Backbone
from keepsight.learning.inputs import Classes, Images, Task
from keepsight.learning.trainer import Trainer
from keepsight.methods.parts.heads import FrozenHeadMethod, by_name, in_parts
from keepsight.methods.parts.ridge import gaussian_kernel, require_room, solve

AUTHORS_VIEWS = 10


@gin.configurable
@dataclass(kw_only=True, eq=False)
class Proker(FrozenHeadMethod):
    supports: ClassVar[Set[Change]] = frozenset({"add", "revisit", "edit"})
    needs_text: ClassVar[bool] = True

    # gin/proker.gin says what each means.
    view_count: NonNegativeInt
    by_shots: dict[PositiveInt, tuple[PositiveFloat, PositiveFloat]]

    def check(self, classes: Sequence[str]) -> None:
        if not self.by_shots:
            raise ValueError("by_shots needs at least one entry, such as {16: (1.7, 0.1)}")

    def views(self) -> ViewRequest:
        return ViewRequest([["mild_crop", "flip"]] * self.view_count)

    def attach(self, backbone: Backbone) -> None:
        super().attach(backbone)
        self.rows, self.labels = torch.empty(0, self.output_width), torch.empty(0, dtype=torch.long)
        self.solved = torch.empty(0, 0, dtype=torch.float64)  # (K/λ + I)⁻¹ [X, Y]: [N, D + C]

    @cached_property
    def beta_and_lambda(self) -> tuple[float, float]:
        """For the number of images a class that is nearest to ours, as a ratio."""
        shots = len(self.labels) / max(self.view_count, 1) / (int(self.labels.max()) + 1)
        return self.by_shots[min(self.by_shots, key=lambda listed: abs(math.log(listed / shots)))]

    def kernel(self, x: Tensor) -> Tensor:
        """exp(-β (1 - x·x')), which for unit rows is exp(-β/2 ‖x - x'‖²). [B, D] -> [B, N]."""
        return gaussian_kernel(x, self.rows, self.beta_and_lambda[0] / 2)

    def learn(self, task: Task, trainer: Trainer) -> None:
        views = (task.views[task.view_rows] if self.view_count else task.images.frozen[:, None]).cpu()
        require_room(len(self.rows) + views.shape[:2].numel(), "Lower `shots`, or bind 'view_count = 0'.")
        rows = torch.stack([self.unit_outputs(task.images, view) for view in views.unbind(1)], dim=1)
        self.rows = torch.cat([self.rows, rows.flatten(0, 1)])
        self.labels = torch.cat([self.labels, task.labels.repeat_interleave(views.shape[1])])
        vars(self).pop("beta_and_lambda", None)
        # s(X) = X Tᵀ is linear in the texts, so solving for X serves any names that are asked about later.
        # Only the first tower's part of X is in the texts' space.
        outputs = self.rows[:, : views.shape[2]] * math.sqrt(2 if self.backbone.info.second_width else 1)
        ridge, sides = self.beta_and_lambda[1], torch.cat([outputs, one_hot(self.labels, len(task.seen))], dim=1)
        copies = 1 if self.view_count else AUTHORS_VIEWS  # so that one λ means the same with and without views
        self.solved = ridge * solve(self.kernel(self.rows), ridge / copies, sides)

    def head_scores(self, images: Images) -> Tensor:
        """k(x, X) (K/λ + I)⁻¹ Y."""
        return self._smoothed(images)[1]

    def score(self, images: Images, classes: Classes) -> Tensor:
        """s(x) + k(x, X) (K/λ + I)⁻¹ (Y - s(X)), where an unseen name's column of Y is 0."""
        labels, texts = self.labels_of(classes.names), self.frozen_texts(classes).cpu()
        x = normalize(images.frozen.cpu(), dim=1)
        if not any(labels):
            return x @ texts.T
        explained, votes = self._smoothed(images)
        return (x - explained) @ texts.T + by_name(votes, labels, unseen=0.0)

    def _smoothed(self, images: Images) -> Sequence[Tensor]:
        """-> the fits to X, [B, D], and to Y, [B, C]."""
        fits = [self.kernel(self.unit_outputs(part)) @ self.solved for part in in_parts(images)]
        return torch.cat(fits).float().tensor_split([self.backbone.info.embed_dim], dim=1)

    def softmax_factor(self, classes: Classes) -> float | None:
        """Its scores are corrected cosines."""
        return self.backbone.info.logit_scale

    def state(self) -> dict[str, Tensor]:
        return {"rows": self.rows, "labels": self.labels, "solved": self.solved}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.rows, self.labels, self.solved = state["rows"], state["labels"], state["solved"]
