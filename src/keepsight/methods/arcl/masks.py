"""From attention to masks: rollout, and the threshold that parts attended patches from the rest.

A map is [..., P], with one value a patch. A mask is 0 on attended patches, and 1 elsewhere.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from torch import Tensor

from keepsight.metrics.arrays import Array

GRID = 10_000
SMOOTHING = 20  # in grid points
MARGIN = 0.001
FIXED_SHARE = 0.2


def rollout(attention: Sequence[Tensor]) -> Tensor:
    """Each layer's attention, mean over heads, [B, N, N] -> R_l = P_l R_(l-1), as [B, L, N, N]."""
    identity = torch.eye(attention[0].shape[-1], device=attention[0].device)
    products = [identity]
    for layer in attention:
        products.append((identity + layer) / 2 @ products[-1])
    return torch.stack(products[1:], dim=1)


def class_token_maps(attention: Sequence[Tensor], kind: str) -> Tensor:
    """-> U, [B, L, P]. `raw` is each layer's own attention, and `rollout` gives every layer the last one's map."""
    if kind == "raw":
        return torch.stack([layer[:, 0, 1:] for layer in attention], dim=1)
    maps = rollout(attention)[:, :, 0, 1:]
    return maps[:, -1:].expand_as(maps) if kind == "rollout" else maps


def density_mask(maps: Tensor) -> Tensor:
    """The rule of the authors' code: cut where the density of a map's values falls fastest."""
    rows = maps.flatten(0, -2).cpu().double().numpy()
    cuts = torch.tensor([_steepest_fall(row) - MARGIN for row in rows], dtype=maps.dtype, device=maps.device)
    return (maps <= cuts.view(*maps.shape[:-1], 1)).float()


def _steepest_fall(values: Array) -> float:
    grid = np.linspace(values.min(), values.max(), GRID)
    rank = gaussian_filter1d(np.interp(grid, np.sort(values), np.arange(len(values))), SMOOTHING, mode="reflect")
    return float(grid[np.gradient(np.gradient(rank)).argmin()])


def curvature_mask(maps: Tensor) -> Tensor:
    """The paper's rule: cut at the least second difference of the sorted values."""
    ordered = maps.sort(-1).values
    return (maps < ordered.gather(-1, ordered.diff(n=2).argmin(-1, keepdim=True) + 1)).float()


def fixed_mask(maps: Tensor) -> Tensor:
    """The ablation: the top fifth counts as attended."""
    return torch.ones_like(maps).scatter(-1, maps.topk(math.ceil(FIXED_SHARE * maps.shape[-1])).indices, 0.0)


THRESHOLDS = {"density": density_mask, "curvature": curvature_mask, "fixed": fixed_mask}


def protect(masks: Tensor, region: str) -> Tensor:
    """The ablation of what is protected: the `unattended` patches, or as many `random` ones as are attended."""
    if region == "random":
        return masks.gather(-1, torch.rand_like(masks).argsort(-1))
    return 1 - masks if region == "unattended" else masks
