"""Attention between queries, keys and values that are already projected, in the fastest way for their device."""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from keepsight.backbones.kernels import has_bfloat16

_SAFE_SUMS = 1e-20, 1e20  # of the exponentials of a query's scores


def attended(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, coarse: bool = False) -> Tensor:
    """Each is [B, N or L, heads, d], and q is scaled -> [B, N, heads * d].

    With `coarse`, they are only as exact as 8 bits, so a processor that has bfloat16 loses nothing by using it.
    """
    given, (q, k, v) = q.dtype, (part.transpose(1, 2) for part in (q, k, v))
    in_bfloat16 = q.is_cpu and (given == torch.bfloat16 or (coarse and has_bfloat16()))
    if not in_bfloat16 or (mask is not None and mask.dtype == torch.bool):
        return scaled_dot_product_attention(q, k, v, mask, scale=1.0).transpose(1, 2).flatten(2)
    # There, the fused kernel takes more than twice as long as two products.
    q, k, v = (part.to(torch.bfloat16, memory_format=torch.contiguous_format) for part in (q, k, v))
    is_plain = mask is None and not any(part.requires_grad for part in (q, k, v))
    mixed = _divided_late(q, k, v) if is_plain and coarse else _by_softmax(q, k, v, mask)
    return mixed.transpose(1, 2).to(given, memory_format=torch.contiguous_format).flatten(2)


def _by_softmax(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
    scores = q @ k.contiguous().mT
    return (scores if mask is None else scores + mask.to(scores.dtype)).softmax(-1) @ v


def _divided_late(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """The softmax without its search for the largest score. A head whose scores are too far from 0 is done again."""
    weights = (q @ k.mT).exp_()
    sums = weights.sum(-1, keepdim=True)
    mixed = (weights @ v).div_(sums)
    if (unsafe := (sums.clamp(*_SAFE_SUMS) != sums).flatten(2).any(2)).any():
        mixed[unsafe] = _by_softmax(q[unsafe], k[unsafe], v[unsafe], None)
    return mixed
