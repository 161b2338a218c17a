"""The places inside a tower where a method may add something of its own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from keepsight.errors import KeepsightError


@dataclass(frozen=True)
class FeedForward:
    """One block's feed-forward branch: it reads the stream h at `entry`, and returns to it from `exit`."""

    entry: nn.Module
    exit: nn.Module
    width: int

    def add_parallel(self, branch: Callable[[Tensor], Tensor], in_float32: bool = False) -> None:
        """From now on, add branch(h) to the branch's output. h is [B, N, width].

        A bfloat16 sum loses whatever is below 1/500 of it, as a young adapter's output is. `in_float32` computes the
        branch and the sum in float32, and so keeps the stream in float32 from here on.
        """
        streams: list[Tensor] = []

        def add(_: nn.Module, inputs: Any, output: Tensor) -> Tensor:
            if not in_float32:
                return output + branch(streams.pop())
            with torch.autocast(output.device.type, enabled=False):
                return output.float() + branch(streams.pop().float())

        self.entry.register_forward_pre_hook(lambda _, inputs: streams.append(inputs[0]))
        self.exit.register_forward_hook(add)


def feed_forwards(tower: nn.Module) -> list[FeedForward]:
    """Every block's branch, for open_clip's transformers, timm's ViTs and BERT-like text encoders."""
    found = [site for block in tower.modules() if (site := _feed_forward(block))]
    if not found:
        raise KeepsightError(
            f"This method adapts transformer blocks, and the backbone's {type(tower).__name__} has none that it "
            "knows. Choose a ViT backbone, or a method that leaves the towers frozen."
        )
    return found


def qkv_weights(tower: nn.Module) -> list[tuple[nn.Module, str]]:
    """(module, name) of every attention input weight: stacked as [3d, d], or one [d, d] each."""
    found = []
    for path, module in tower.named_modules():
        if getattr(module, "in_proj_weight", None) is not None:
            found.append((module, "in_proj_weight"))
        elif isinstance(module, nn.Linear) and path.rpartition(".")[2] in ("qkv", "query", "key", "value"):
            found.append((module, "weight"))
    if not found:
        raise KeepsightError(f"The backbone's {type(tower).__name__} has no attention weights. Choose a ViT backbone.")
    return found


def _feed_forward(block: Any) -> FeedForward | None:
    if hasattr(block, "ln_2") and hasattr(block, "ls_2"):
        return FeedForward(block.ln_2, block.ls_2, block.ln_2.normalized_shape[0])
    if hasattr(block, "norm2") and hasattr(block, "ls2"):
        return FeedForward(block.norm2, block.ls2, block.norm2.normalized_shape[0])
    if hasattr(block, "intermediate") and hasattr(block, "attention"):  # the LayerNorm follows the sum
        return FeedForward(block.intermediate, block.output.dropout, block.output.dense.out_features)
    return None
