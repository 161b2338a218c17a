"""RAIL (Xu et al., NeurIPS 2024): ridge regression on frozen features, behind a gate.

See docs/methods/frozen-rivals.md.
"""

from collections.abc import Set
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import gin
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import one_hot

from keepsight.artifacts.facts import Change
from keepsight.backbones.backbone import Backbone
from keepsight.learning.inputs import Classes, Images, Task
from keepsight.learning.method import cosines
from keepsight.learning.trainer import Trainer
from keepsight.methods.parts.heads import FrozenHeadMethod, by_name, in_parts, is_learned
from keepsight.methods.parts.ridge import RandomRidge, gaussian_kernel, require_room, solve, usual_scale


@gin.configurable
@dataclass(kw_only=True, eq=False)
class Rail(FrozenHeadMethod):
    supports: ClassVar[Set[Change]] = frozenset({"add", "revisit", "edit"})
    needs_text: ClassVar[bool] = True

    # gin/rail.gin says what each means.
    form: Literal["dual", "primal"]
    gamma: PositiveFloat
    dual_ridge: PositiveFloat
    width: PositiveInt
    primal_ridge: PositiveFloat
    fusion: Annotated[float, Field(ge=0, le=1)]

    def attach(self, backbone: Backbone) -> None:
        super().attach(backbone)
        dim = self.output_width
        self.rows, self.labels = torch.empty(0, dim), torch.empty(0, dtype=torch.long)
        self.alpha = torch.empty(0, 0, dtype=torch.float64)  # (K + λI)⁻¹ Y
        width = self.width if self.form == "primal" else 0
        self.primal = RandomRidge(torch.empty(dim, width).uniform_(-(dim**-0.5), dim**-0.5))

    def learn(self, task: Task, trainer: Trainer) -> None:
        x = self.unit_outputs(task.images)
        if self.form == "primal":
            self.primal.learn(x, task.labels, len(task.seen), self.primal_ridge)
            return
        require_room(len(self.rows) + len(x), "Lower `shots`, or bind \"form = 'primal'\".")
        self.rows, self.labels = torch.cat([self.rows, x]), torch.cat([self.labels, task.labels])
        gram = gaussian_kernel(self.rows, self.rows, self.gamma)
        self.alpha = solve(gram, self.dual_ridge, one_hot(self.labels, len(task.seen)))

    def head_scores(self, images: Images) -> Tensor:
        """f(x), the regression onto one-hot labels."""
        parts = [self.unit_outputs(part) for part in in_parts(images)]
        if self.form == "primal":
            return torch.cat([self.primal.scores(x) for x in parts])
        return torch.cat([gaussian_kernel(x, self.rows, self.gamma) @ self.alpha for x in parts]).float()

    def score(self, images: Images, classes: Classes) -> Tensor:
        """The gate: where zero-shot's best name is unseen, its probabilities stand. Elsewhere f is mixed in."""
        labels, by_text = self.labels_of(classes.names), cosines(images.frozen, self.frozen_texts(classes)).cpu()
        if not any(labels):
            return by_text
        zero_shot = (self.backbone.info.logit_scale * by_text).softmax(1)
        fused = zero_shot.lerp(by_name(self.head_scores(images), labels, unseen=0.0), self.fusion)
        return torch.where(is_learned(labels)[by_text.argmax(1), None], fused, zero_shot)

    def softmax_factor(self, classes: Classes) -> float | None:
        return usual_scale(len(classes)) if any(self.labels_of(classes.names)) else self.backbone.info.logit_scale

    def state(self) -> dict[str, Tensor]:
        return {"rows": self.rows, "labels": self.labels, "alpha": self.alpha, **self.primal.state()}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.rows, self.labels, self.alpha = state["rows"], state["labels"], state["alpha"]
        self.primal.restore(state)
