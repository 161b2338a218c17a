"""RanPAC (McDonnell et al., NeurIPS 2023): ridge regression on a wide random projection.

See docs/methods/frozen-rivals.md.
"""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import ClassVar

import gin
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from keepsight.artifacts.facts import Change
from keepsight.backbones.backbone import Backbone
from keepsight.learning.augmentation import augmented
from keepsight.learning.inputs import Classes, Images, PixelExamples, Task
from keepsight.learning.method import cosines
from keepsight.learning.scorer import FeatureScorer
from keepsight.learning.trainer import Phase, Trainer, warm_cosine
from keepsight.methods.parts.heads import FrozenHeadMethod, in_parts
from keepsight.methods.parts.ridge import RandomRidge, usual_scale

FITTED_SHARE = 0.8  # of a task's images, in the search for λ


class Adapter(nn.Module):
    """A bottleneck beside a block's MLP, whose output starts at 0."""

    def __init__(self, width: int, rank: int, scale: float) -> None:
        super().__init__()
        self.down, self.up, self.scale = nn.Linear(width, rank), nn.Linear(rank, width), scale
        for parameter in (self.down.bias, self.up.weight, self.up.bias):
            nn.init.zeros_(parameter)

    def forward(self, h: Tensor) -> Tensor:
        change: Tensor = self.up(self.down(h).relu())
        return self.scale * change


@gin.configurable
@dataclass(kw_only=True, eq=False)
class Ranpac(FrozenHeadMethod):
    resumes: ClassVar[bool] = True
    supports: ClassVar[Set[Change]] = frozenset({"add", "edit"})

    # gin/ranpac.gin says what each means.
    width: PositiveInt
    ridges: list[PositiveFloat]
    adapter_epochs: NonNegativeInt
    adapter_rank: PositiveInt
    adapter_scale: PositiveFloat
    lr: NonNegativeFloat
    momentum: NonNegativeFloat
    weight_decay: NonNegativeFloat
    batch_size: PositiveInt

    def check(self, classes: Sequence[str]) -> None:
        if not self.ridges:
            raise ValueError("ridges needs at least one value")

    def trains_image_tower(self) -> bool:
        return self.adapter_epochs > 0

    def attach(self, backbone: Backbone) -> None:
        super().attach(backbone)
        self.head = RandomRidge(torch.randn(self.output_width, self.width))
        self.learned.adapters = nn.ModuleList()
        for block in backbone.vision.blocks if self.adapter_epochs else ():
            self.learned.adapters.append(adapter := Adapter(block.width, self.adapter_rank, self.adapter_scale))
            block.add_parallel(adapter, in_float32=True)

    def has_fixed_towers(self) -> bool:
        return True

    def features(self, images: Images) -> Tensor:
        return self.joined(images, self.backbone.encode_images(images.blobs) if self.adapter_epochs else images.frozen)

    def joined(self, images: Images, first: Tensor) -> Tensor:
        """v [N, output_width], which is as long as the `first` tower's output, and so not normalised."""
        if not self.backbone.info.second_width:
            return first
        lengths: Tensor = first.cpu().norm(dim=1, keepdim=True)
        return lengths * self.unit_outputs(images, first)

    def learn(self, task: Task, trainer: Trainer) -> None:
        if self.adapter_epochs and not task.first:
            self.adapt(task, trainer)
        features = self.features(task.images).cpu()
        trainer.log["ridge"] = ridge = self.best_ridge(features, task.labels - task.first)
        self.head.learn(features, task.labels, len(task.seen), ridge)

    def adapt(self, task: Task, trainer: Trainer) -> None:
        """Tune the adapters on the first task, under a cosine head that is then thrown away."""
        dim, device = self.backbone.info.embed_dim, self.backbone.device
        directions = nn.Parameter(torch.empty(len(task.new), dim).uniform_(-(dim**-0.5), dim**-0.5).to(device))
        scale = nn.Parameter(torch.ones((), device=device))

        def loss(images: Tensor, labels: Tensor) -> Tensor:
            features = self.backbone.encode_pixels(augmented(self.backbone, images, ["crop", "flip"]))
            return cross_entropy(scale * cosines(features, directions), labels)

        parameters = [*self.learned.parameters(), directions, scale]
        trainer.fit(
            Phase("adapters", self.adapter_epochs, self.batch_size, warm_cosine(0)),
            PixelExamples(self.backbone, task.images, task.labels, originals=True),
            loss,
            torch.optim.SGD(parameters, self.lr, self.momentum, weight_decay=self.weight_decay),
        )

    def best_ridge(self, features: Tensor, labels: Tensor) -> float:
        """The λ whose fit to a random 80% of this task has the least squared error on the rest."""
        if len(self.ridges) == 1 or len(labels) == 1:
            return self.ridges[len(self.ridges) // 2]
        order = features.norm(dim=1).argsort()[torch.randperm(len(labels))]  # the same in whatever order they came
        fitted, held = order.tensor_split([int(FITTED_SHARE * len(labels))])
        hidden, asked, targets = self.head.hidden(features[fitted]), self.head.hidden(features[held]), one_hot(labels)
        # One eigendecomposition, of the smaller Gram matrix, serves every λ.
        if len(fitted) <= self.width:
            gram, left, right = hidden @ hidden.T, asked @ hidden.T, targets[fitted].double()
        else:
            gram, left, right = hidden.T @ hidden, asked, hidden.T @ targets[fitted].double()
        values, vectors = torch.linalg.eigh(gram)
        left, right = left @ vectors, vectors.T @ right
        return min(
            self.ridges,
            key=lambda ridge: float((left / (values.clamp(min=0) + ridge) @ right - targets[held]).square().sum()),
        )

    def head_scores(self, images: Images) -> Tensor:
        return torch.cat([self.head.scores(self.features(part)) for part in in_parts(images)])

    def scorer(self, classes: Classes) -> nn.Module | None:
        def head(images: Images) -> Tensor:
            return self.head.scores(self.joined(images, images.frozen))  # these have come through the adapters

        return FeatureScorer(self.backbone, self.learned, head) if classes.names == self.known else None

    def head_factor(self) -> float:
        return usual_scale(len(self.known))

    def state(self) -> dict[str, Tensor]:
        return super().state() | self.head.state()

    def restore(self, state: dict[str, Tensor]) -> None:
        super().restore({name: state[name] for name in self.learned.state_dict()})
        self.head.restore(state)
