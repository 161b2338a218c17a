"""LADA (Luo et al., ICML 2025): memory vectors for each class, beside tuned texts.

See docs/methods/frozen-rivals.md.
"""

from collections.abc import Set
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, ClassVar

import gin
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize, one_hot
from torch.utils.data import TensorDataset

from keepsight.artifacts.facts import Change
from keepsight.artifacts.views import ViewRequest
from keepsight.backbones.backbone import Backbone
from keepsight.learning.inputs import Classes, Images, Task
from keepsight.learning.method import cosines
from keepsight.learning.trainer import Phase, Trainer, one_cycle
from keepsight.methods.parts.clusters import group_means, k_means
from keepsight.methods.parts.heads import FrozenHeadMethod, by_name, in_parts, is_learned

LEAST_VARIANCE = 1e-6
EM_ROUNDS = 10


class TextAdapter(nn.Module):
    """A bottleneck beside a text block's MLP, whose output starts at 0."""

    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.norm, self.down, self.up = nn.LayerNorm(width), nn.Linear(width, rank), nn.Linear(rank, width)
        self.scale = nn.Parameter(torch.ones(1))
        nn.init.kaiming_normal_(self.down.weight, a=5**0.5)
        for parameter in (self.down.bias, self.up.weight, self.up.bias):
            nn.init.zeros_(parameter)

    def forward(self, h: Tensor) -> Tensor:
        change: Tensor = self.up(self.down(self.norm(h)).relu())
        return self.scale * change


def memory_scores(x: Tensor, vectors: Tensor, labels: Tensor, classes: int) -> Tensor:
    """m_c, the sum of exp(-(1 - x·w)) over a class's vectors w: unit [B, D], [M, D], [M] -> [B, C]."""
    return x.new_zeros(x.shape[0], classes).index_add(1, labels, (x @ vectors.T - 1).exp())


def centres(x: Tensor, count: int) -> Tensor:
    """[n, D] -> [at most count, D], by k-means."""
    return group_means(x, x.new_ones(len(x)), k_means(x, x.new_ones(len(x)), count))


def spherical_mixture(x: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Expectation-maximisation from a k-means start: [n, D] -> weights [G], means [G, D] and variances [G]."""
    shares = one_hot(k_means(x, x.new_ones(len(x)), count)).to(x.dtype)
    for _ in range(EM_ROUNDS):
        sizes = shares.sum(0) + 1e-10
        means = shares.T @ x / sizes[:, None]
        squares = torch.cdist(x, means, compute_mode="donot_use_mm_for_euclid_dist").square()
        variances = (shares * squares).sum(0) / sizes / x.shape[1] + LEAST_VARIANCE
        shares = (sizes.log() - x.shape[1] / 2 * variances.log() - squares / variances / 2).softmax(1)
    return sizes / len(x), means, variances


@gin.configurable
@dataclass(kw_only=True, eq=False)
class Lada(FrozenHeadMethod):
    resumes: ClassVar[bool] = True
    supports: ClassVar[Set[Change]] = frozenset({"add", "single"})
    needs_text: ClassVar[bool] = True

    # gin/lada.gin says what each means.
    vectors_per_class: PositiveInt
    components: PositiveInt
    replay_weight: PositiveFloat
    adapter_rank: PositiveInt
    lr: NonNegativeFloat
    weight_decay: NonNegativeFloat
    batch_size: PositiveInt
    epochs: NonNegativeInt
    epochs_by_dataset: dict[str, NonNegativeInt]
    view_count: NonNegativeInt
    unchanged_datasets: list[str]

    def by_dataset(self) -> dict[str, dict[str, Any]]:
        settings: dict[str, dict[str, Any]] = {
            name: {"epochs": epochs} for name, epochs in self.epochs_by_dataset.items()
        }
        for name in self.unchanged_datasets:
            settings.setdefault(name, {})["view_count"] = 0
        return settings

    def views(self) -> ViewRequest:
        return ViewRequest([["mild_crop", "flip"]] * self.view_count)

    def attach(self, backbone: Backbone) -> None:
        super().attach(backbone)
        for name in ("texts", "vectors", "means"):
            self.learned.register_buffer(name, torch.empty(0, backbone.info.embed_dim))
        for name in ("weights", "variances"):
            self.learned.register_buffer(name, torch.empty(0))
        for name in ("vector_labels", "mean_labels"):
            self.learned.register_buffer(name, torch.empty(0, dtype=torch.long))

    def learn(self, task: Task, trainer: Trainer) -> None:
        kept, members = self.learned, task.by_class(task.images.frozen)
        starts = [centres(normalize(x, dim=1), self.vectors_per_class) for x in members]
        vectors = nn.Parameter(torch.cat(starts))
        kept.vector_labels = torch.cat([kept.vector_labels, _labels(starts, task.first)])

        def loss(views: Tensor, labels: Tensor) -> Tensor:
            """views [B, V, D], of which each image shows one. Every old component adds one draw."""
            shown = views[torch.arange(len(views)), torch.randint(views.shape[1], (len(views),))]
            draws = kept.means + kept.variances.sqrt()[:, None] * torch.randn_like(kept.means)
            x, weights = normalize(torch.cat([shown, draws]), dim=1), self.replay_weight * kept.weights
            weights = torch.cat([weights.new_ones(len(shown)), weights])
            texts = torch.cat([kept.texts, self.backbone.encode_classes(task.new.prompts)])
            logits = self.logits(x, texts, torch.cat([kept.vectors, vectors]))
            losses = cross_entropy(logits, torch.cat([labels, kept.mean_labels]), reduction="none")
            return (weights * losses).sum() / weights.sum()

        choices = task.views[task.view_rows] if self.view_count else task.images.frozen[:, None]
        examples = TensorDataset(choices, task.labels)
        phase = Phase("memory and texts", self.epochs, self.batch_size, one_cycle)
        with ExitStack() as hooks:
            parameters = [vectors, *self.hook_adapters(hooks).parameters()]
            trainer.fit(phase, examples, loss, torch.optim.AdamW(parameters, self.lr, weight_decay=self.weight_decay))
            kept.texts = torch.cat([kept.texts, self.backbone.encode_classes(task.new.prompts)])
        kept.vectors = torch.cat([kept.vectors, vectors])

        weights, means, variances = zip(*(spherical_mixture(x, self.components) for x in members), strict=True)
        kept.weights, kept.variances = torch.cat([kept.weights, *weights]), torch.cat([kept.variances, *variances])
        kept.means = torch.cat([kept.means, *means])
        kept.mean_labels = torch.cat([kept.mean_labels, _labels(list(means), task.first)])

    def hook_adapters(self, hooks: ExitStack) -> nn.Module:
        """New adapters, which act until `hooks` is closed."""
        self.backbone.fix_weights()
        adapters = nn.ModuleList()
        for block in self.backbone.language.blocks:
            adapters.append(adapter := TextAdapter(block.width, self.adapter_rank).to(self.backbone.device))
            hooks.enter_context(block.add_parallel(adapter, in_float32=True))
        return adapters

    def logits(self, x: Tensor, texts: Tensor, vectors: Tensor) -> Tensor:
        """z + m: unit [B, D], [C, D], [M, D] -> [B, C]."""
        by_memory = memory_scores(x, vectors, self.learned.vector_labels, len(texts))
        return self.backbone.info.logit_scale * x @ texts.T + by_memory

    def head_scores(self, images: Images) -> Tensor:
        parts = [normalize(part.frozen, dim=1) for part in in_parts(images)]
        return torch.cat([self.logits(x, self.learned.texts, self.learned.vectors) for x in parts])

    def score(self, images: Images, classes: Classes) -> Tensor:
        """The gate: where the best text is an unseen name's, the texts answer. Elsewhere z + m does."""
        labels, scale = self.labels_of(classes.names), self.backbone.info.logit_scale
        if all(labels):
            return by_name(self.head_scores(images), labels, unseen=0.0)
        frozen = scale * cosines(images.frozen, self.frozen_texts(classes))
        by_text = by_name(scale * cosines(images.frozen, self.learned.texts), labels, unseen=frozen)
        with_memory = by_name(self.head_scores(images), labels, unseen=frozen)  # m > 0, so a learned name stays on top
        return torch.where(is_learned(labels).to(frozen.device)[by_text.argmax(1), None], with_memory, by_text)

    def softmax_factor(self, classes: Classes) -> float | None:
        return 1.0


def _labels(groups: list[Tensor], first: int) -> Tensor:
    """A label for each row of each new class."""
    return torch.cat([torch.full((len(rows),), label, device=rows.device) for label, rows in enumerate(groups, first)])
