"""Attention computed step by step, so that its maps and gradients can be read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.nn.functional import linear

from keepsight.backbones.blocks import vit_blocks
from keepsight.errors import KeepsightError


class Inside(NamedTuple):
    """One pass through one block's attention."""

    x: Tensor  # [B, N, d], the LayerNorm's output
    q: Tensor  # [B, H, N, d / H], as are k, v and f
    k: Tensor
    v: Tensor
    s: Tensor  # [B, H, N, N], after the softmax
    f: Tensor  # s @ v


@dataclass(frozen=True)
class SelfAttention:
    """Plain multi-head attention, whose Q, K and V weights are stacked as [3d, d]."""

    module: Any
    weight: nn.Parameter
    bias: Tensor | None
    out: nn.Module

    def observe(self, observer: Callable[[Inside], None]) -> None:
        """From now on, compute attention step by step, and show each pass to `observer`."""

        def forward(x: Tensor, **_: object) -> Tensor:  # an image tower has no mask, and its keys are x too
            q, k, v = (
                linear(x, self.weight, self.bias).unflatten(-1, (3, self.module.num_heads, -1)).permute(2, 0, 3, 1, 4)
            )
            s = (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1)
            f = s @ v
            observer(Inside(x, q, k, v, s, f))
            output: Tensor = self.out(f.transpose(1, 2).flatten(2))
            return output

        self.module.forward = forward


def self_attentions(image_tower: nn.Module) -> list[SelfAttention]:
    """Every block's attention, for open_clip's and timm's ViTs with one class token."""
    found = [_plain(block.attn) for block in vit_blocks(image_tower)]
    if not found or None in found or any(getattr(part, "num_prefix_tokens", 1) != 1 for part in image_tower.modules()):
        raise KeepsightError(
            "This method needs an image tower with plain attention and one class token. Choose a ViT backbone."
        )
    return [attention for attention in found if attention]


def _plain(attention: Any) -> SelfAttention | None:
    """None if it has anything that `observe` would leave out, such as a norm on Q and K."""
    own = {name for name, _ in attention.named_parameters()}
    if own == {"in_proj_weight", "in_proj_bias", "out_proj.weight", "out_proj.bias"}:
        return SelfAttention(attention, attention.in_proj_weight, attention.in_proj_bias, attention.out_proj)
    if own | {"qkv.bias"} == {"qkv.weight", "qkv.bias", "proj.weight", "proj.bias"} and hasattr(attention, "attn_dim"):
        return SelfAttention(attention, attention.qkv.weight, attention.qkv.bias, attention.proj)
    return None
