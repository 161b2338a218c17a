"""Adapter experts and their router, as in MoE-Adapters. DFA-MoE is built from the same parts."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, relu, softplus

from keepsight.backbones.towers import Tower, TransformerTower
from keepsight.distributed.splitting import counts, joined, noise_for_rows

SCALE = 0.1
NOISE_FLOOR = 0.01


class Experts(nn.Module):
    """E_i(h) = scale * (Dropout(ReLU(h W_d + b_d)) W_u + b_u), for all i in one pair of matrix products."""

    def __init__(self, count: int, width: int, rank: int, dropout: float, scale: float = SCALE) -> None:
        super().__init__()
        bound = 1 / math.sqrt(width)  # Kaiming-uniform with a = sqrt(5)
        self.down = nn.Parameter(torch.empty(width, count, rank).uniform_(-bound, bound))
        self.down_bias = nn.Parameter(torch.zeros(count, rank))
        self.up = nn.Parameter(torch.zeros(count, rank, width))
        self.up_bias = nn.Parameter(torch.zeros(count, width))
        self.dropout, self.scale = dropout, scale

    def forward(self, h: Tensor, gates: Tensor) -> Tensor:
        """h [B, N, d], gates [B, count] -> sum of g_i E_i(h), [B, N, d]."""
        return mixed(h, [self], [gates], [self.kept(h)])

    def kept(self, h: Tensor) -> Tensor | None:
        """Dropout's factors for h, [B, N, count * rank]. None when it is off."""
        if not (self.training and self.dropout):
            return None
        like = self.down.new_empty(*h.shape[:2], self.down_bias.numel())
        return noise_for_rows(lambda like: dropout(torch.ones_like(like), self.dropout), like)


def mixed(h: Tensor, groups: Sequence[Experts], gates: Sequence[Tensor], kept: Sequence[Tensor | None]) -> Tensor:
    """The sum of several groups' outputs, [B, N, d]. It reads h once and writes once, which is most of the cost."""
    down = torch.cat([one.down.flatten(1) for one in groups], dim=1)
    hidden = relu(h @ down + torch.cat([one.down_bias.flatten() for one in groups]))
    sizes, columns, rows = [one.down_bias.numel() for one in groups], [], []
    for one, own, gate, factors in zip(groups, hidden.split(sizes, dim=2), gates, kept, strict=True):
        own, gate = own if factors is None else own * factors, one.scale * gate[:, None]
        columns.append((own.unflatten(-1, one.down_bias.shape) * gate[..., None]).flatten(2))
        columns.append(gate.expand(-1, h.shape[1], -1))  # b_u is one more row of W_u, and its input is the gate
        rows += [one.up.flatten(0, 1), one.up_bias]
    return torch.cat(columns, dim=2) @ torch.cat(rows)


class NoisyTopK(nn.Module):
    """Gates from token 0: a softmax over the k largest logits. The noise is for training only."""

    def __init__(self, count: int, width: int, k: int) -> None:
        super().__init__()
        self.gate = nn.Parameter(torch.zeros(width, count))
        self.noise = nn.Parameter(torch.zeros(width, count))
        self.k = k

    def forward(self, token: Tensor) -> Tensor:
        """[B, d] -> [B, count], with rows that sum to 1."""
        logits = (token @ self.gate).float()
        if self.training:
            logits = logits + noise_for_rows(torch.randn_like, logits) * (softplus(token @ self.noise) + NOISE_FLOOR)
        top, chosen = logits.topk(self.k, dim=1)
        return torch.zeros_like(logits).scatter(1, chosen, top.softmax(1))


class Mixture(nn.Module):
    """Routed experts: o = sum of g_i E_i(h)."""

    def __init__(self, experts: Experts, k: int) -> None:
        super().__init__()
        count, width = experts.up_bias.shape
        self.experts = experts
        self.router = NoisyTopK(count, width, k)

    def forward(self, h: Tensor, share: Tensor | float = 1.0) -> Tensor:
        """h [B, N, d], share [B, 1] -> share * o, [B, N, d]."""
        output: Tensor = self.experts(h, share * self.router(h[:, 0]))
        return output

    def weights(self, token: Tensor) -> dict[str, Tensor]:
        """[B, d] -> by expert, its weight for each image, [B]."""
        return {f"expert {number}": gate for number, gate in enumerate(self.router(token).T, 1)}


class RouterLog:
    """Adds up the experts' weights in each adapter while it scores. An adapter gives them by `weights(token)`."""

    def __init__(self, adapters: nn.ModuleList) -> None:
        self._sums: dict[str, Tensor] = {}
        self._images, self._blocks = 0, len(adapters)
        for block, adapter in enumerate(adapters):
            adapter.register_forward_pre_hook(partial(self._add, block))

    def take(self) -> dict[str, list[float]]:
        """By expert, its mean weight in each block. The log then starts anew."""
        logs = [
            log for log in joined([({name: one.cpu() for name, one in self._sums.items()}, self._images)]) if log[1]
        ]
        images = sum(count for _, count in logs)
        totals = {name: torch.stack([sums[name] for sums, _ in logs]).sum(0) for name in (logs[0][0] if logs else ())}
        means = {name: (total / images).tolist() for name, total in totals.items()}
        self._sums, self._images = {}, 0
        return means

    def _add(self, block: int, adapter: Any, inputs: tuple[Tensor, ...]) -> None:
        if not (adapter.training or torch.compiler.is_exporting()) and counts():
            token = inputs[0][:, 0]
            self._images += len(token) * (block == 0)
            for name, weights in adapter.weights(token).items():
                self._sums.setdefault(name, torch.zeros(self._blocks, device=token.device))[block] += weights.sum()


def adapt(tower: Tower | nn.Module, make: Callable[[int], nn.Module], in_float32: bool = False) -> nn.ModuleList:
    """Put `make(width)` beside the feed-forward branch of every block."""
    adapters = nn.ModuleList()
    for block in (TransformerTower(tower) if isinstance(tower, nn.Module) else tower).blocks:
        adapters.append(make(block.width))
        block.add_parallel(adapters[-1], in_float32)
    return adapters
