"""A tower as methods see it: its transformer blocks, and the places in them where a method may add something."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from keepsight.backbones.attention import attended
from keepsight.backbones.blocks import run_block
from keepsight.backbones.frozen import is_plain_attention
from keepsight.errors import KeepsightError

Weight = tuple[nn.Module, str]  # a module, and the name of one of its parameters
# By the name of an attention's input layer, which of the queries, keys and values it makes.
_INPUT_PROJECTIONS = {"qkv": "qkv", "query": "q", "key": "k", "value": "v", "q_proj": "q", "k_proj": "k", "v_proj": "v"}
_NOT_PLAIN = "Prompts inside a block need plain attention, as in CLIP's and timm's ViTs. Choose such a backbone."


class Block(Protocol):
    """One transformer block. Tokens are [B, N, width]."""

    @property
    def width(self) -> int: ...

    def add_parallel(self, branch: Callable[[Tensor], Tensor], in_float32: bool = False) -> ExitStack:
        """Add branch(h) to the feed-forward branch's output, where h is its input, until the result is closed.

        A bfloat16 sum loses whatever is below 1/500 of it, as a young adapter's output is. `in_float32` computes the
        branch and the sum in float32, and so keeps the stream in float32 from here on.
        """

    def with_prompts(self, x: Tensor, prompts: Tensor, class_token_only: bool = False) -> Tensor:
        """The block's output for x, when `prompts` [B, L, width] serve as further keys and values."""

    def with_prefix(self, x: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """The block's output for x, with `keys` and `values` [B, L, width] before its own, after their projections."""


class Tower(Protocol):
    @property
    def module(self) -> nn.Module: ...

    @property
    def blocks(self) -> Sequence[Block]:
        """From the input to the output. A tower without any is refused."""

    def qkv(self, parts: str = "qkv") -> list[Weight]:
        """Every attention's input weight that makes one of `parts`: all stacked as [3d, d], or one [d, d] each."""


@dataclass(frozen=True)
class TransformerTower(Tower):
    """One of open_clip's transformers, a ViT from timm, or a text encoder like BERT."""

    inner: nn.Module

    @property
    def module(self) -> nn.Module:
        return self.inner

    @cached_property
    def blocks(self) -> Sequence[Block]:
        return feed_forwards(self.inner)

    def qkv(self, parts: str = "qkv") -> list[Weight]:
        return qkv_weights(self.inner, parts)


@dataclass(frozen=True)
class FeedForward(Block):
    """A block whose feed-forward branch reads the stream at `entry`, and returns to it from `exit`."""

    entry: nn.Module
    exit: nn.Module
    features: int

    @property
    def width(self) -> int:
        return self.features

    def add_parallel(self, branch: Callable[[Tensor], Tensor], in_float32: bool = False) -> ExitStack:
        streams: list[Tensor] = []

        def add(_: nn.Module, inputs: Any, output: Tensor) -> Tensor:
            if not in_float32:
                return output + branch(streams.pop())
            with torch.autocast(output.device.type, enabled=False):
                return output.float() + branch(streams.pop().float())

        hooks = ExitStack()
        hooks.enter_context(self.entry.register_forward_pre_hook(lambda _, inputs: streams.append(inputs[0])))
        hooks.enter_context(self.exit.register_forward_hook(add))
        return hooks

    def with_prompts(self, x: Tensor, prompts: Tensor, class_token_only: bool = False) -> Tensor:
        raise KeepsightError(_NOT_PLAIN)

    def with_prefix(self, x: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        raise KeepsightError(_NOT_PLAIN)


@dataclass(frozen=True)
class OpenClipBlock(FeedForward):
    block: Any

    def with_prompts(self, x: Tensor, prompts: Tensor, class_token_only: bool = False) -> Tensor:
        """The outputs at the prompts' places would be thrown away, so they are never computed."""
        context = self.block.ln_1(torch.cat([prompts, x], dim=1))
        x = x[:, :1] if class_token_only else x
        return run_block(self.block, x, context, context[:, prompts.shape[1] :][:, : x.shape[1]])

    def with_prefix(self, x: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        block, attention = self.block, self.block.attn
        if type(block).__name__ != "ResidualAttentionBlock" or not is_plain_attention(attention):
            raise KeepsightError(_NOT_PLAIN)
        q, k, v = linear(block.ln_1(x), attention.in_proj_weight, attention.in_proj_bias).chunk(3, dim=-1)
        x = x + block.ls_1(attention.out_proj(_after_prefix(attention, q, k, v, keys, values)))
        output: Tensor = x + block.ls_2(block.mlp(block.ln_2(x)))
        return output


@dataclass(frozen=True)
class TimmBlock(FeedForward):
    block: Any

    def with_prompts(self, x: Tensor, prompts: Tensor, class_token_only: bool = False) -> Tensor:
        _, keys, values = self._projected(prompts)
        output = self.with_prefix(x, keys, values)
        return output[:, :1] if class_token_only else output

    def with_prefix(self, x: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        block, (q, k, v) = self.block, self._projected(x)
        x = x + block.ls1(block.attn.proj(_after_prefix(block.attn, q, k, v, keys, values)))
        output: Tensor = x + block.ls2(block.mlp(block.norm2(x)))
        return output

    def _projected(self, x: Tensor) -> Sequence[Tensor]:
        """-> queries, keys and values. Attention with a norm or a gate of its own is refused."""
        attention = self.block.attn
        layers = {name for name, part in attention.named_children() if not isinstance(part, nn.Identity | nn.Dropout)}
        if type(self.block).__name__ != "Block" or layers != {"qkv", "proj"}:
            raise KeepsightError(_NOT_PLAIN)
        return torch.chunk(attention.qkv(self.block.norm1(x)), 3, dim=-1)


def _after_prefix(attention: Any, q: Tensor, k: Tensor, v: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Multi-head attention of q over `keys` and k, and `values` and v. [B, N or L, width] each -> [B, N, width]."""
    k, v = torch.cat([keys.to(k.dtype), k], dim=1), torch.cat([values.to(v.dtype), v], dim=1)
    q, k, v = (one.unflatten(-1, (attention.num_heads, -1)) for one in (q * attention.scale, k, v))
    return attended(q, k, v, None)


def _open_clip(block: Any) -> Block | None:
    fits = hasattr(block, "ln_2") and hasattr(block, "ls_2")
    return OpenClipBlock(block.ln_2, block.ls_2, block.ln_2.normalized_shape[0], block) if fits else None


def _timm(block: Any) -> Block | None:
    fits = hasattr(block, "norm2") and hasattr(block, "ls2")
    return TimmBlock(block.norm2, block.ls2, block.norm2.normalized_shape[0], block) if fits else None


def _eva(block: Any) -> Block | None:
    """Also PE-Core's. In EVA02-E, the LayerNorm follows the feed-forward layers."""
    if not (type(block).__name__.startswith("EvaBlock") and hasattr(block, "drop_path2")):
        return None
    entry = block.mlp if type(block).__name__.endswith("PostNorm") else block.norm2
    return FeedForward(entry, block.drop_path2, block.norm2.normalized_shape[0])


def _bert(block: Any) -> Block | None:
    """Its LayerNorm follows the sum."""
    fits = hasattr(block, "intermediate") and hasattr(block, "attention")
    return FeedForward(block.intermediate, block.output.dropout, block.output.dense.out_features) if fits else None


FAMILIES = (_open_clip, _timm, _eva, _bert)


def feed_forwards(tower: nn.Module) -> list[Block]:
    found = [block for module in tower.modules() for family in FAMILIES if (block := family(module))]
    if not found:
        raise KeepsightError(
            f"This method adapts transformer blocks, and the backbone's {type(tower).__name__} has none that it "
            "knows. Choose a ViT backbone, or a method that leaves the towers frozen."
        )
    return found


def qkv_weights(tower: nn.Module, parts: str = "qkv") -> list[Weight]:
    found = []
    for path, module in tower.named_modules():
        if getattr(module, "in_proj_weight", None) is not None:
            found.append((module, "in_proj_weight"))
        elif isinstance(module, nn.Linear) and set(parts) & set(_INPUT_PROJECTIONS.get(path.rpartition(".")[2], "")):
            found.append((module, "weight"))
    if not found:
        raise KeepsightError(f"The backbone's {type(tower).__name__} has no attention weights. Choose a ViT backbone.")
    return found
