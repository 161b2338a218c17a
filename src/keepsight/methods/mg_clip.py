"""MG-CLIP (Huang et al., ICCV 2025): a short tuning that keeps the modality gap, beside a visual head.

See docs/methods/trained-rivals.md.
"""

from collections.abc import Set
from dataclasses import dataclass
from typing import ClassVar

import gin
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize, one_hot
from torch.utils.data import TensorDataset

from keepsight.backbones.backbone import Backbone
from keepsight.learning.inputs import Classes, Images, PixelExamples, Task
from keepsight.learning.method import cosines
from keepsight.learning.scorer import FeatureScorer
from keepsight.learning.trainer import Phase, Schedule, Trainer, constant, warm_cosine
from keepsight.methods.parts.growing import GrowingParameter
from keepsight.methods.parts.heads import HeadMethod
from keepsight.methods.parts.schedules import by_epoch, cosine
from keepsight.methods.parts.weights import add_low_rank

LAST_RATE = 0.01  # of the first


def wrong_class_mean(similarities: Tensor, labels: Tensor) -> float:
    """The mean of [N, C] over every image's wrong classes. It stands for the gap between images and texts."""
    is_wrong = 1 - one_hot(labels, similarities.shape[1]).to(similarities.device)
    return ((similarities * is_wrong).sum() / is_wrong.sum()).item()


def fused(text_logits: Tensor, head_cosines: Tensor, head_weight: float) -> Tensor:
    """[N, C] each -> the logarithm of the authors' score. Their code has both softmaxes on the texts' side."""
    return (text_logits.softmax(1).softmax(1) + head_weight * head_cosines.softmax(1)).log()


@gin.configurable
@dataclass(kw_only=True, eq=False)
class MgClip(HeadMethod):
    resumes: ClassVar[bool] = True
    needs_text: ClassVar[bool] = True
    caveats: ClassVar[tuple[str, ...]] = (
        "Learned classes are scored by the tuned texts and this method's own head together. Other class names are "
        "scored by its tuned towers alone.",
    )
    training_settings: ClassVar[Set[str]] = {*HeadMethod.training_settings, "drift_limit"}

    # gin/mg-clip.gin says what each means.
    rank: PositiveInt
    scale: PositiveFloat
    epochs: NonNegativeInt
    drift_limit: PositiveFloat | None
    batch_size: PositiveInt
    lr: NonNegativeFloat
    head_epochs: NonNegativeInt
    head_batch_size: PositiveInt
    head_lr: NonNegativeFloat
    head_weight: NonNegativeFloat

    def trains_image_tower(self) -> bool:
        return True

    def attach(self, backbone: Backbone) -> None:
        super().attach(backbone)
        updates = self.learned.updates = nn.ModuleList()
        for tower in (backbone.vision, backbone.language):
            updates.extend(add_low_rank(tower, self.rank, "kv", self.scale))
        for update in updates:
            for a in update.get_parameter("a").detach():
                a.copy_(nn.init.xavier_uniform_(torch.empty(a.shape)))
        backbone.read_class_token_only()
        backbone.fix_weights()
        self.learned.head = GrowingParameter(backbone.info.embed_dim)
        self.learned.register_buffer("texts", torch.empty(0, backbone.info.embed_dim))
        self.learned.register_buffer("epochs", torch.tensor(0))  # 0 until a task has chosen them

    def learn(self, task: Task, trainer: Trainer) -> None:
        epochs = self.epochs
        if self.drift_limit is not None and epochs > 1:
            if not self.learned.epochs:
                self.learned.epochs += self.epochs_that_keep_the_gap(task, trainer, self.drift_limit)
            epochs = min(epochs, int(self.learned.epochs))
        trainer.log["epochs"] = epochs
        schedule = by_epoch(epochs, lambda epoch: cosine(epoch, epochs, LAST_RATE))
        self.tune(task, trainer, self.adam(), "towers", epochs, schedule)
        self.learned.texts = self.backbone.encode_classes(task.seen.prompts)
        self.train_head(task, trainer)

    def epochs_that_keep_the_gap(self, task: Task, trainer: Trainer, limit: float) -> int:
        """The most, but at least 1, by a trial that is then undone. One class alone has no wrong ones to go by."""
        if len(task.new) == 1:
            return 1
        start = {name: tensor.clone() for name, tensor in self.learned.updates.state_dict().items()}
        before, optimizer, kept = self.gap(task), self.adam(), 0
        while kept < self.epochs:
            optimizer.param_groups[0]["lr"] = self.lr * cosine(kept, self.epochs, LAST_RATE)
            self.tune(task, trainer, optimizer, "trial", 1, constant)
            if abs(self.gap(task) - before) > limit * abs(before):
                break
            kept += 1
        self.learned.updates.load_state_dict(start)
        return max(kept, 1)

    def gap(self, task: Task) -> float:
        return wrong_class_mean(self.text_scores(task.images, task.new), task.labels - task.first)

    def adam(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.learned.updates.parameters(), self.lr)

    def tune(
        self, task: Task, trainer: Trainer, optimizer: torch.optim.Optimizer, name: str, epochs: int, schedule: Schedule
    ) -> None:
        def loss(pixels: Tensor, labels: Tensor) -> Tensor:
            images, texts = self.backbone.encode_pixels(pixels), self.backbone.encode_classes(task.new.prompts)
            return cross_entropy(self.backbone.info.logit_scale * cosines(images, texts), labels)

        examples = PixelExamples(self.backbone, task.images, task.labels - task.first)
        trainer.fit(Phase(name, epochs, self.batch_size, schedule), examples, loss, optimizer)

    def train_head(self, task: Task, trainer: Trainer) -> None:
        features = normalize(self.backbone.encode_images(task.images.blobs), dim=1)
        self.learned.head.grow(torch.stack([rows.mean(0) for rows in task.by_class(features)]))
        head = self.learned.head.new
        trainer.fit(
            Phase("head", self.head_epochs, self.head_batch_size, warm_cosine(0)),
            TensorDataset(features, task.labels - task.first),
            lambda batch, labels: cross_entropy(cosines(batch, head), labels),
            torch.optim.Adam([head], self.head_lr),
        )

    def scores_of(self, features: Tensor) -> Tensor:
        """The tuned tower's features [N, D] -> [N, C], for the learned classes."""
        text_logits = self.backbone.info.logit_scale * cosines(features, self.learned.texts)
        return fused(text_logits, cosines(features, self.learned.head.all()), self.head_weight)

    def head_scores(self, images: Images) -> Tensor:
        return self.scores_of(self.backbone.encode_images(images.blobs))

    def text_scores(self, images: Images, classes: Classes) -> Tensor:
        return cosines(self.backbone.encode_images(images.blobs), self.backbone.encode_classes(classes.prompts))

    def has_fixed_towers(self) -> bool:
        return True

    def scorer(self, classes: Classes) -> nn.Module | None:
        if classes.names != self.known:
            return None
        return FeatureScorer(self.backbone, self.learned, lambda tuned: self.scores_of(tuned.frozen))
