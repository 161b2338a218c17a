"""ECA's dictionary: atoms that summarise the patch embeddings of all tasks, learned online."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, relu

TOLERANCE = 1e-5  # of the mean absolute change of the codes
UNUSED = 1e-6


def sparse_codes(patches: Tensor, atoms: Tensor, sparsity: float, iterations: int) -> Tensor:
    """FISTA for min over Z >= 0 of |X - Z D|² / 2 + sparsity |Z|₁. X [n, E], D [m, E] -> Z [n, m]."""
    step = 1 / float(torch.linalg.eigvalsh((atoms.T @ atoms).cpu())[-1])
    codes = ahead = patches.new_zeros(len(patches), len(atoms))
    momentum = 1.0
    for _ in range(iterations):
        earlier, codes = codes, relu(ahead - step * ((ahead @ atoms - patches) @ atoms.T + sparsity))
        if (codes - earlier).abs().mean() <= TOLERANCE:
            break
        last, momentum = momentum, (1 + math.sqrt(1 + 4 * momentum**2)) / 2
        ahead = codes + (last - 1) / momentum * (codes - earlier)
    return codes


def forgetting_factor(step: int, n: int) -> float:
    """Beta of Mairal's mini-batch update, at a step from 0 with n patches."""
    theta = (step + 1) * n if step < n - 1 else n**2 + step + 1 - n
    return (theta + 1 - n) / (theta + 1)


class Dictionary(nn.Module):
    """It is empty until its first update."""

    atoms: Tensor  # D [m, E]
    code_products: Tensor  # A [m, m]
    patch_products: Tensor  # C [m, E]
    steps: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size
        for name in ("atoms", "code_products", "patch_products"):
            self.register_buffer(name, torch.empty(0, 0))
        self.register_buffer("steps", torch.tensor(0))

    def update(self, patches: Tensor, sparsity: float, iterations: int) -> None:
        """One step on X [n, E]."""
        if not self.steps:
            self.atoms = normalize(nn.init.orthogonal_(torch.empty(self.size, patches.shape[1])), dim=1).to(patches)
            self.code_products, self.patch_products = (
                patches.new_zeros(self.size, self.size),
                torch.zeros_like(self.atoms),
            )
        codes, n = sparse_codes(patches, self.atoms, sparsity, iterations), len(patches)
        beta = forgetting_factor(int(self.steps), n)
        self.code_products.addmm_(codes.T, codes, beta=beta, alpha=1 / n)
        self.patch_products.addmm_(codes.T, patches, beta=beta, alpha=1 / n)
        self.steps += 1
        for k, use in enumerate(self.code_products.diagonal().tolist()):
            if use > UNUSED:
                atom = self.atoms[k] + (self.patch_products[k] - self.code_products[k] @ self.atoms) / use
            else:
                patch = patches[int(torch.randint(n, ()))]
                atom = patch + 0.01 * patch.std() * torch.randn(len(patch)).to(patch)
            self.atoms[k] = atom / atom.norm().clamp(min=1)
