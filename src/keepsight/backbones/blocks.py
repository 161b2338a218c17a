"""Ways to run a tower's blocks that leave its output as it is: with less work, in less memory, or watched."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from keepsight.distributed.splitting import repeating

TAPS = 4
TOKENS_IN_CACHE = 1600  # on a CPU, a larger batch of a ViT-B is a fifth slower


def vit_blocks(tower: nn.Module) -> list[Any]:
    """Of open_clip's or timm's."""
    return [block for block in tower.modules() if hasattr(block, "attn") and hasattr(block, "mlp")]


def class_token_blocks(tower: Any) -> list[Any]:
    """The blocks of one of open_clip's plain ViTs whose output is its class token. Empty for any other tower."""
    blocks = list(getattr(getattr(tower, "transformer", None), "resblocks", ()))
    plain = blocks and all(type(block).__name__ == "ResidualAttentionBlock" for block in blocks)
    return blocks if plain and tower.attn_pool is None and tower.pool_type == "tok" else []


def run_block(block: Any, x: Tensor, context: Tensor, queries: Tensor) -> Tensor:
    """A block's output for some tokens x [B, n, d] alone. `queries` are those, and `context` is all, after ln_1."""
    x = x + block.ls_1(block.attn(queries, k_x=context, v_x=context))
    output: Tensor = x + block.ls_2(block.mlp(block.ln_2(x)))
    return output


def shorten_last_block(tower: nn.Module) -> None:
    """Compute the last block for the class token only, where nothing else of it is read. That saves 7% of a ViT-B."""

    def forward(block: Any, x: Tensor, attn_mask: None = None) -> Tensor:
        context = block.ln_1(x)
        return run_block(block, x[:, :1], context, context[:, :1])

    for block in class_token_blocks(tower)[-1:]:
        block.forward = partial(forward, block)


def unfuse_attention(model: nn.Module) -> None:
    """In bfloat16 on a CPU, two matrix products take two thirds of the fused kernel's time, and a third in training."""
    for module in model.modules():
        for switch in ("use_sdpa", "fused_attn"):  # open_clip's and timm's
            if hasattr(module, switch):
                setattr(module, switch, False)


def checkpointed(plain: Callable[..., Any], *given: Any, **named: Any) -> Any:
    """`plain(*given, **named)`. Only its input is kept for the backward pass, which computes the rest again."""
    if not torch.is_grad_enabled():
        return plain(*given, **named)
    contexts = nullcontext(), repeating()
    run = partial(plain, **named)
    return checkpoint(run, *given, use_reentrant=False, context_fn=lambda: contexts, early_stop=False)


def checkpoint_blocks(model: nn.Module) -> None:
    for block in model.modules():
        if any(hasattr(block, name) for name in ("attn", "self_attn", "intermediate")):
            block.forward = partial(checkpointed, block.forward)


@contextmanager
def tapped(tower: nn.Module) -> Iterator[list[Tensor]]:
    """Collects the mean normalised token, [B, width], that enters the last block of each quarter of a ViT."""
    norms: list[Any] = [getattr(block, "ln_1", None) or getattr(block, "norm1", None) for block in vit_blocks(tower)]
    if len({getattr(norm, "normalized_shape", None) for norm in norms}) != 1 or None in norms:
        norms = []  # no ViT, or one whose width changes
    means: list[Tensor] = []
    with ExitStack() as hooks:
        for place in {-(-len(norms) * quarter // TAPS) - 1 for quarter in range(1, TAPS + 1)} if norms else ():
            hooks.enter_context(
                norms[place].register_forward_hook(lambda _, given, x: means.append(x.flatten(1, -2).float().mean(1)))
            )
        yield means


@contextmanager
def projecting_singly(tower: Any) -> Iterator[None]:
    """Multiply each image's token with the last matrix of open_clip's ViT by itself.

    A CPU's library takes another kernel for each number of rows, so an image's features would depend on its batch.
    """
    matrix = tower.proj if class_token_blocks(tower) else None
    if matrix is None or not matrix.is_cpu:
        yield
        return

    def project(module: nn.Module, given: object, tokens: Tensor) -> Tensor:
        return torch.cat([token.clone() @ matrix for token in tokens.split(1)])

    tower.proj = None
    try:
        with tower.register_forward_hook(project):
            yield
    finally:
        tower.proj = matrix
