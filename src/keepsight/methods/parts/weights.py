"""Tuning the towers' own weights: all of them, or low-rank updates of those of attention."""

import math
from collections.abc import Set
from dataclasses import dataclass
from typing import ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.utils.parametrize import register_parametrization

from keepsight.artifacts.facts import Change
from keepsight.backbones.backbone import Backbone
from keepsight.backbones.towers import Tower
from keepsight.methods.parts.tuning import SequentialTuning


class LowRankUpdate(nn.Module):
    """LoRA: W + BA, with a pair of its own for each of Q, K and V where they are stacked."""

    def __init__(self, rows: int, width: int, rank: int) -> None:
        super().__init__()
        parts = 3 if rows == 3 * width else 1
        bound = 1 / math.sqrt(width)
        self.a = nn.Parameter(torch.empty(parts, rank, width).uniform_(-bound, bound))
        self.b = nn.Parameter(torch.zeros(parts, rows // parts, rank))

    def forward(self, weight: Tensor) -> Tensor:
        return weight + (self.b @ self.a).flatten(0, 1)


@dataclass(kw_only=True, eq=False)
class WeightTuning(SequentialTuning):
    supports: ClassVar[Set[Change]] = frozenset({"add", "revisit"})

    lora_rank: PositiveInt | None = None  # None trains every weight of both towers

    def attach(self, backbone: Backbone) -> None:
        super().attach(backbone)
        backbone.read_class_token_only()
        self.learned.image = self._trainable(backbone.vision)
        self.learned.text = self._trainable(backbone.language)

    def _trainable(self, tower: Tower) -> nn.Module:
        if self.lora_rank is None:
            return nn.ParameterList(tower.module.parameters())  # without their modules, which stay in evaluation mode
        updates = nn.ModuleList()
        for module, name in tower.qkv():
            rows, width = getattr(module, name).shape
            updates.append(LowRankUpdate(rows, width, self.lora_rank).to(self.backbone.device))
            register_parametrization(module, name, updates[-1])
        return updates
