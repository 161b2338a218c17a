"""DFA-MoE as a plain loop: each expert runs on the images that chose it, and each image has a prompt of its own."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout, relu

from keepsight.backbones.blocks import vit_blocks
from keepsight.commands.bench.plain import Files, PlainClip
from keepsight.distributed.device import device
from keepsight.methods.dfa_moe import DfaMoe, FeatureQueue, contrastive_loss
from keepsight.methods.parts.experts import Experts


def one_expert(experts: Experts, number: int, h: Tensor) -> Tensor:
    hidden = dropout(relu(h @ experts.down[:, number] + experts.down_bias[number]), experts.dropout, experts.training)
    return experts.scale * (hidden @ experts.up[number] + experts.up_bias[number])


def dispatched(pathway: Any, h: Tensor) -> Tensor:
    """What a `DualPathway` computes, one expert after another. [B, N, d] -> [B, N, d]."""
    gates, mixed = pathway.plasticity.router(h[:, 0]), torch.zeros_like(h)
    for number in range(gates.shape[1]):
        rows = gates[:, number].nonzero().flatten()
        output = gates[rows, number, None, None] * one_expert(pathway.plasticity.experts, number, h[rows])
        mixed = mixed.index_add(0, rows, output.to(mixed.dtype))
    rho: Tensor = pathway.shares(h[:, 0])[:, 0, None, None]
    return rho * one_expert(pathway.alignment, 0, h) + (1 - rho) * mixed


def frozen_part(block: Any, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """-> the stream after attention, which the experts read, and the block's own output."""
    h = x + block.attention(q_x=block.ln_1(x), attn_mask=mask)
    return h, h + block.mlp(block.ln_2(h))


class PlainMoe:
    """`settings` gives the hyperparameters, and `learned` has the names of its checkpoints."""

    def __init__(self, clip: PlainClip, settings: DfaMoe, compiled: bool = False) -> None:
        """With `compiled`, all of each block is compiled, except the experts, whose shapes change in every step."""
        self.clip, self.settings = clip, settings
        self._frozen_part = torch.compile(frozen_part, dynamic=False) if compiled else frozen_part
        self.queue = FeatureQueue(settings.moco_queue_size, clip.model.visual.output_dim)
        text = getattr(clip.model, "text", clip.model).transformer
        adapters = {"image": self._adapt(clip.model.visual), "text": self._adapt(text)}
        self.learned = nn.ModuleDict(adapters).to(device()).eval()
        self.queue.to(device())

    def prompts(self, names: Sequence[str]) -> list[str]:
        return [str(self.settings.prompt_template).replace("{}", name) for name in names]

    def loss(self, pixels: Tensor, labels: Tensor, names: Sequence[str], stage_b: bool) -> Tensor:
        """The batch holds every class of `names`."""
        images, texts = self.clip.images(pixels), self.clip.texts(self.prompts([names[n] for n in labels.tolist()]))
        if not stage_b:
            return contrastive_loss(images, texts, self.queue, self.settings.tau_con)
        classes = texts[[labels.tolist().index(label) for label in range(len(names))]]
        contrastive = contrastive_loss(images, texts, self.queue, self.settings.tau_b_con)
        logits = self.clip.model.logit_scale.exp() * images @ classes.T
        return cross_entropy(logits, labels) + self.settings.lambda_b_con * contrastive

    def optimizer(self, stage_b: bool) -> torch.optim.Optimizer:
        """It also freezes the other stage's parameters."""
        for name, parameter in self.learned.named_parameters():
            parameter.requires_grad_(("alignment" in name) != stage_b)
        rate = self.settings.lr_e2 if stage_b else self.settings.lr_e1
        return torch.optim.AdamW([one for one in self.learned.parameters() if one.requires_grad], rate, weight_decay=0)

    def epoch(self, files: Files, names: Sequence[str], stage_b: bool, batch_size: int) -> None:
        self.train(self.clip.loader(files, batch_size), names, stage_b)

    def train(self, batches: Iterable[Sequence[Tensor]], names: Sequence[str], stage_b: bool) -> None:
        optimizer = self.optimizer(stage_b)
        self.learned.train()
        for batch in batches:
            pixels, labels = (part.to(device(), non_blocking=True) for part in batch)
            self.loss(pixels, labels, names, stage_b).backward()
            optimizer.step()
            optimizer.zero_grad()
        self.learned.eval()

    def learn(self, files: Files, names: Sequence[str]) -> None:
        for stage_b in (False, True):
            self.epoch(files, names, stage_b, self.settings.batch_size)
        kept = files[: self.settings.queue_pairs_per_task]
        with torch.no_grad():
            self.queue.push(self.clip.features(kept), self.clip.texts(self.prompts([names[n] for _, n in kept])))

    def _adapt(self, tower: nn.Module) -> nn.ModuleList:
        adapters = nn.ModuleList()
        for block in vit_blocks(tower):
            adapters.append(self.settings.adapter(block.ln_2.normalized_shape[0]))
            block.forward = partial(self._forward, block, adapters[-1])
        return adapters

    def _forward(self, block: nn.Module, pathway: nn.Module, x: Tensor, attn_mask: Tensor | None = None) -> Tensor:
        h, output = self._frozen_part(block, x, attn_mask)
        return output + dispatched(pathway, h)
