"""DFA-MoE ("Don't Forget Why You Started", ICML 2026). See docs/methods/dfa-moe.md."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import gin
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from keepsight.artifacts.facts import Change
from keepsight.backbones.backbone import Backbone
from keepsight.learning.inputs import Classes, PixelExamples, Task
from keepsight.learning.trainer import Examples, Terms, Trainer
from keepsight.methods.parts.experts import Experts, Mixture, RouterLog, adapt, mixed
from keepsight.methods.parts.tuning import Fraction, TowerTuning


class DualPathway(nn.Module):
    """o = rho E_a(h) + (1 - rho) o_s, where o_s mixes the plasticity experts by the inner router."""

    def __init__(self, alignment: Experts, plasticity: Mixture) -> None:
        super().__init__()
        self.alignment = alignment
        self.plasticity = plasticity
        self.outer_router = nn.Parameter(torch.zeros(alignment.up.shape[-1], 2))

    def shares(self, token: Tensor) -> Tensor:
        """[B, d] -> (rho, 1 - rho), [B, 2]."""
        return (token @ self.outer_router).float().softmax(1)

    def forward(self, h: Tensor) -> Tensor:
        """[B, N, d] -> [B, N, d]."""
        token, groups = h[:, 0], [self.alignment, self.plasticity.experts]
        rho, rest = self.shares(token).split(1, dim=1)
        first, gates, second = groups[0].kept(h), self.plasticity.router(token), groups[1].kept(h)
        return mixed(h, groups, [rho, rest * gates], [first, second])

    def weights(self, token: Tensor) -> dict[str, Tensor]:
        """[B, d] -> by expert, its weight for each image, [B]."""
        rho, rest = self.shares(token).T
        return {"alignment": rho} | {name: rest * gate for name, gate in self.plasticity.weights(token).items()}


class FeatureQueue(nn.Module):
    """First in, first out: unit image and text features of earlier tasks, each [Q, D]."""

    images: Tensor
    texts: Tensor

    def __init__(self, capacity: int, dim: int) -> None:
        super().__init__()
        self.capacity = capacity
        self.register_buffer("images", torch.empty(0, dim))
        self.register_buffer("texts", torch.empty(0, dim))

    def push(self, images: Tensor, texts: Tensor) -> None:
        leaving = max(0, len(self.images) + len(images) - self.capacity)
        self.images = torch.cat([self.images, images])[leaving:]
        self.texts = torch.cat([self.texts, texts])[leaving:]


def contrastive_loss(
    images: Tensor, texts: Tensor, queue: FeatureQueue, tau: float, labels: Tensor | None = None
) -> Tensor:
    """L_con: symmetric InfoNCE of unit pairs [B, D], with the queue as further negatives.

    With `labels` [B], other items of the same class do not count as negatives.
    """
    targets = torch.arange(len(images), device=images.device)
    pairs = images @ texts.T
    if labels is not None:
        pairs = pairs.masked_fill((labels[:, None] == labels) & (targets[:, None] != targets), -torch.inf)
    to_text = torch.cat([pairs, images @ queue.texts.T], dim=1)
    to_image = torch.cat([pairs.T, texts @ queue.images.T], dim=1)
    return (cross_entropy(to_text / tau, targets) + cross_entropy(to_image / tau, targets)) / 2


@gin.configurable
@dataclass(kw_only=True, eq=False)
class DfaMoe(TowerTuning):
    resumes: ClassVar[bool] = True
    supports: ClassVar[Set[Change]] = frozenset({"add", "revisit"})
    training_settings: ClassVar[Set[str]] = {*TowerTuning.training_settings, "epochs_a", "epochs_b", "lr_e2"}

    # The authors' keys. gin/dfa-moe.gin says what each means.
    epochs_a: NonNegativeInt
    epochs_b: NonNegativeInt
    lr_e1: NonNegativeFloat
    lr_e2: NonNegativeFloat
    text_lr_e2: NonNegativeFloat
    lr_e2_router: NonNegativeFloat
    lr_top_router: NonNegativeFloat
    tau_con: PositiveFloat
    tau_b_con: PositiveFloat
    lambda_b_con: NonNegativeFloat
    num_task_experts: PositiveInt
    e2_top_k: PositiveInt
    moco_queue_size: NonNegativeInt
    # Ours.
    rank: PositiveInt
    dropout: Fraction
    queue_pairs_per_task: PositiveInt
    mask_same_class: bool
    float32_experts: bool = False
    # The paper's ablation.
    split_pathways: bool
    contrastive_term: bool
    feature_queue: bool

    def check(self, classes: Sequence[str]) -> None:
        if self.e2_top_k > self.num_task_experts:
            raise ValueError("e2_top_k cannot exceed num_task_experts")

    def attach(self, backbone: Backbone) -> None:
        super().attach(backbone)
        backbone.read_class_token_only()
        backbone.fix_weights()
        self.image = self.learned.image = adapt(backbone.vision, self.adapter, self.float32_experts)
        self.text = self.learned.text = adapt(backbone.language, self.adapter, self.float32_experts)
        self.queue = self.learned.queue = FeatureQueue(self.moco_queue_size, backbone.info.embed_dim)
        self.log = RouterLog(self.image)

    def router_use(self) -> dict[str, list[float]]:
        return self.log.take()

    def adapter(self, width: int) -> nn.Module:
        plasticity = Mixture(Experts(self.num_task_experts, width, self.rank, self.dropout), self.e2_top_k)
        if not self.split_pathways:
            return plasticity
        return DualPathway(Experts(1, width, self.rank, self.dropout), plasticity)

    def learn(self, task: Task, trainer: Trainer) -> None:
        examples = self.examples(task)
        if self.split_pathways:
            self.stage_a(task, examples, trainer)
        self.stage_b(task, examples, trainer)
        if self.feature_queue:
            self.update_queue(task)

    def stage_a(self, task: Task, examples: PixelExamples, trainer: Trainer) -> None:
        """Train the alignment experts alone, on L_con."""

        def loss(pixels: Tensor, labels: Tensor) -> Tensor:
            return self.alignment_loss(*self.encode(pixels, task.new), labels, self.tau_con)

        optimizer = self.adamw([_group(self.learned, "alignment", self.lr_e1)])
        trainer.fit(self.phase("stage A", self.epochs_a), examples, loss, optimizer)

    def stage_b(self, task: Task, examples: Examples, trainer: Trainer) -> None:
        """Train the plasticity experts and both routers."""
        groups = [
            _group(self.image, "experts", self.lr_e2),
            _group(self.text, "experts", self.text_lr_e2),
            _group(self.learned, "router", self.lr_e2_router),
            _group(self.learned, "outer_router", self.lr_top_router),
        ]
        trainer.fit(
            self.phase("stage B", self.epochs_b), examples, partial(self.stage_b_loss, task.new), self.adamw(groups)
        )

    def stage_b_loss(self, classes: Classes, pixels: Tensor, labels: Tensor) -> Terms:
        """L_CE + lambda L_con."""
        images, texts = self.encode(pixels, classes)
        terms = {"classification": self.classification_loss(images, texts, labels)}
        if self.contrastive_term:
            terms["contrastive"] = self.lambda_b_con * self.alignment_loss(images, texts, labels, self.tau_b_con)
        return terms

    def alignment_loss(self, images: Tensor, texts: Tensor, labels: Tensor, tau: float) -> Tensor:
        """L_con, where an image's text is the prompt of its class. images [B, D], texts [C, D]."""
        masked = labels if self.mask_same_class else None
        return contrastive_loss(normalize(images, dim=1), texts[labels], self.queue, tau, masked)

    def update_queue(self, task: Task) -> None:
        chosen = torch.randperm(len(task.images))[: self.queue_pairs_per_task]
        images = self.backbone.encode_images(task.images[chosen].blobs)
        texts = self.backbone.encode_classes(task.new.prompts)
        self.queue.push(normalize(images, dim=1), texts[task.labels[chosen] - task.first])


def _group(adapters: nn.Module, part: str, lr: float) -> dict[str, Any]:
    """An optimizer group: the parameters of every block's `part`."""
    return {"params": [value for name, value in adapters.named_parameters() if part in name.split(".")], "lr": lr}
