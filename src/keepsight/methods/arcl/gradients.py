"""Masked gradients of the Q, K and V weights, and the Adam step that they scale."""

import torch
from torch import Tensor

from keepsight.distributed.splitting import processes, summed
from keepsight.methods.arcl.attention import Inside

RATIO_LIMIT = 10.0


@torch.no_grad()
def masked_gradient(inside: Inside, grad_f: Tensor, mask: Tensor) -> Tensor:
    """g' for the stacked weight, [3d, d]. grad_f is ∂L/∂F, and `mask` broadcasts to [N, N]."""
    x, q, k, v, s, grad_f = (part.to(mask.dtype) for part in (*inside[:5], grad_f))
    grad_s = grad_f @ v.mT
    grad_a = s * (grad_s - (grad_s * s).sum(-1, keepdim=True))  # back through the softmax
    masked = grad_a * mask / q.shape[-1] ** 0.5
    by_token = torch.stack([masked @ k, masked.mT @ q, (s * mask).mT @ grad_f])  # [3, B, H, N, d / H]
    return torch.einsum("pbhnw,bnd->phwd", by_token, x).flatten(0, 2)


def step_ratio(masked: Tensor, true: Tensor) -> Tensor:
    """g' / g, with 0 / 0 as 1, clipped."""
    return (masked / true).nan_to_num(nan=1.0).clamp(-RATIO_LIMIT, RATIO_LIMIT)


def scale_steps(optimizer: torch.optim.Optimizer, masked: dict[Tensor, Tensor]) -> None:
    """Let the optimizer see the true gradients, and multiply each step that it takes by g' / g.

    `masked` holds this process's g' for the weights to scale. Backward passes add to it, and each step empties it.
    """
    before: dict[Tensor, Tensor] = {}

    def remember(*_: object) -> None:
        before.update({weight: weight.detach().clone() for weight in masked})

    @torch.no_grad()
    def scale(*_: object) -> None:
        while before:
            weight, start = before.popitem()
            assert weight.grad is not None
            weight.copy_(start.lerp(weight, step_ratio(summed(masked.pop(weight)) / processes(), weight.grad)))

    optimizer.register_step_pre_hook(remember)
    optimizer.register_step_post_hook(scale)
