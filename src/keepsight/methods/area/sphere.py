"""A class's anchors: by principal geodesic analysis (PGA) on the unit sphere, or as the authors' code finds them."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

_TOLERANCE = 1e-9  # radians


class Anchors(NamedTuple):
    mean: Tensor  # [D]
    basis: Tensor  # [D, K]: orthonormal columns, then columns of zeros if the rank is below K
    spread: Tensor  # [K]: the standard deviation along each column, in radians


def log_map(mean: Tensor, points: Tensor) -> Tensor:
    """Unit [D] and [N, D] -> tangent vectors [N, D], each as long as its point's angle to the mean."""
    cosine = points @ mean
    across = points - cosine[:, None] * mean
    angle = torch.atan2(across.norm(dim=1), cosine)
    return across / torch.sinc(angle / torch.pi)[:, None]


def exp_map(mean: Tensor, tangents: Tensor) -> Tensor:
    """Undo `log_map`. The last axis of both is D."""
    angle: Tensor = tangents.norm(dim=-1, keepdim=True)
    return angle.cos() * mean + torch.sinc(angle / torch.pi) * tangents


def frechet_mean(points: Tensor, steps: int) -> Tensor:
    """The unit [D] with the least sum of squared angles to unit [N, D]. With 0 steps, their mean direction."""
    mean = normalize(points.mean(0), dim=0)
    for _ in range(steps):
        move = log_map(mean, points).mean(0)
        if move.norm() < _TOLERANCE:
            break
        mean = normalize(exp_map(mean, move), dim=0)
    return mean


def pga(features: Tensor, k: int, steps: int) -> Anchors:
    """One class's features [N, D] -> its anchors, worked out in float64."""
    points = normalize(features.cpu().double(), dim=1)
    mean = frechet_mean(points, steps)
    _, values, directions = torch.linalg.svd(log_map(mean, points), full_matrices=False)
    spread = values[:k] / len(points) ** 0.5
    rank = int((spread > 1e-6).sum())  # below that lies the rounding of float32 features
    basis = directions[:rank].T
    # The sign of a singular vector is arbitrary, and literal routing depends on it.
    basis = basis * basis.gather(0, basis.abs().argmax(0, keepdim=True)).sign()
    padded = (mean, pad(basis, (0, k - rank)), pad(spread[:rank], (0, k - rank)))
    return Anchors(*(part.float().to(features.device) for part in padded))


def uncentred_svd(features: Tensor, k: int) -> Anchors:
    """One class's raw features [N, D] -> anchors from the rows z - μ, where μ is the unit mean.

    Raw features are far longer than μ, so the first direction is nearly the class mean. Signs stay as SVD gives them.
    """
    raw = features.cpu().double()
    mean = normalize(raw.mean(0), dim=0)
    _, values, directions = torch.linalg.svd(raw - mean, full_matrices=False)
    rank = int((values[:k] > 1e-6 * values[0]).sum())
    basis = directions[:rank].T
    spread = (log_map(mean, normalize(raw, dim=1)) @ basis).square().mean(0).sqrt()
    padded = (mean, pad(basis, (0, k - rank)), pad(spread, (0, k - rank)))
    return Anchors(*(part.float().to(features.device) for part in padded))
