"""CoOp (Zhou et al., IJCV 2022): learned vectors before every class name. See docs/methods/trained-rivals.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

import gin
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import TensorDataset

from keepsight.artifacts.views import ViewRequest
from keepsight.backbones.backbone import Backbone
from keepsight.learning.inputs import Classes, Images, Task
from keepsight.learning.method import Method, cosines
from keepsight.learning.scorer import CosineScorer
from keepsight.learning.trainer import Phase, Trainer
from keepsight.methods.parts.growing import GrowingParameter
from keepsight.methods.parts.prompted_text import PromptedText
from keepsight.methods.parts.schedules import by_epoch, cosine

INITIAL_SPREAD = 0.02
OWN_CONTEXTS = "With a context for each class, unseen names keep their frozen texts, so SCR is 0 by construction."


@gin.configurable
@dataclass(kw_only=True, eq=False)
class Coop(Method):
    resumes: ClassVar[bool] = True

    # gin/coop.gin says what each means.
    length: PositiveInt
    text_start: Annotated[str, Field(pattern=r"\S")] | None
    class_specific: bool
    epochs: NonNegativeInt
    batch_size: PositiveInt
    lr: PositiveFloat
    warmup_lr: NonNegativeFloat
    momentum: Annotated[float, Field(ge=0, lt=1)]
    weight_decay: NonNegativeFloat
    view_count: NonNegativeInt

    def __post_init__(self) -> None:
        if self.class_specific:
            vars(self).update(caveats=(OWN_CONTEXTS,))

    def views(self) -> ViewRequest:
        return ViewRequest([["bicubic_crop", "flip"]] * self.view_count)

    def attach(self, backbone: Backbone) -> None:
        super().attach(backbone)
        self.text_tower = PromptedText(backbone, len(self.text_start.split()) if self.text_start else self.length)
        backbone.fix_weights()
        self.learned.context = GrowingParameter(self.text_tower.length, self.text_tower.width)  # one, or one a class
        self.encoded: dict[str, Tensor] = {}  # by name, under the one context as the last task left it

    def learn(self, task: Task, trainer: Trainer) -> None:
        context = self.learned.context
        if self.class_specific or not self.known:
            context.grow(self.new_contexts(len(task.new) if self.class_specific else 1))

        def loss(views: Tensor, labels: Tensor) -> Tensor:
            """views [B, V, D], of which each image shows one."""
            shown = views[torch.arange(len(views)), torch.randint(views.shape[1], (len(views),))]
            texts = self.encode(task.new.names, context.new)
            return cross_entropy(self.backbone.info.logit_scale * cosines(shown, texts), labels)

        choices = task.views[task.view_rows] if self.view_count else task.images.frozen[:, None]
        phase = Phase("context", self.epochs, self.batch_size, by_epoch(self.epochs, self.rate_factor))
        optimizer = torch.optim.SGD([context.new], self.lr, self.momentum, weight_decay=self.weight_decay)
        trainer.fit(phase, TensorDataset(choices, task.labels - task.first), loss, optimizer)
        self.encoded.clear()

    def new_contexts(self, count: int) -> Tensor:
        """-> [count, length, width]."""
        if self.text_start:
            return self.text_tower.worded(self.text_start).expand(count, -1, -1)
        return INITIAL_SPREAD * torch.randn(count, self.text_tower.length, self.text_tower.width)

    def rate_factor(self, epoch: int) -> float:
        """A lone epoch has no warm-up, or it would learn nothing."""
        return self.warmup_lr / self.lr if epoch == 0 and self.epochs > 1 else cosine(epoch, self.epochs)

    def encode(self, names: Sequence[str], contexts: Tensor) -> Tensor:
        """contexts [C or 1, length, width] -> [C, D]."""
        return self.text_tower.in_batches([f"{name}." for name in names], contexts)

    def texts(self, classes: Classes) -> Tensor:
        """-> [C, D], not normalised."""
        if self.class_specific:
            return self.own_texts(classes)
        if new := [name for name in dict.fromkeys(classes.names) if name not in self.encoded]:
            self.encoded.update(zip(new, self.encode(new, self.learned.context.new), strict=True))
        return torch.stack([self.encoded[name] for name in classes.names])

    def own_texts(self, classes: Classes) -> Tensor:
        """Learned names under their own contexts, and any other name's frozen text."""
        texts = self.frozen_texts(classes).clone()
        labels = {column: own[0] for column, own in enumerate(self.labels_of(classes.names)) if own}
        if labels:
            contexts = self.learned.context.all()[list(labels.values())]
            texts[list(labels)] = self.encode([self.known[label] for label in labels.values()], contexts)
        return texts

    def score(self, images: Images, classes: Classes) -> Tensor:
        return cosines(images.frozen, self.texts(classes))

    def softmax_factor(self, classes: Classes) -> float | None:
        return self.backbone.info.logit_scale

    def scorer(self, classes: Classes) -> nn.Module | None:
        return CosineScorer(self.backbone, self.learned, self.texts(classes))
