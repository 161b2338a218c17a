"""The part of the image encoder that ECA's code trains in its first task, and its paper does not."""

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import register_parametrization

from keepsight.methods.parts.weights import LowRankUpdate

RANK, ALPHA = 16, 32


class _ScaledUpdate(LowRankUpdate):
    """LoRA at alpha / rank. Where Q, K and V are stacked, K stays as it is."""

    def forward(self, weight: Tensor) -> Tensor:
        scales = ALPHA / RANK * torch.tensor([1, 0, 1][: len(self.b)], device=weight.device)
        return weight + (scales[:, None, None] * self.b @ self.a).flatten(0, 1)


def make_tunable(encoder: nn.Module) -> nn.ModuleDict:
    """LoRA on Q, V and both MLP layers, beside the embeddings and the output LayerNorm."""
    updates = nn.ModuleList()
    for path, module in list(encoder.named_modules()):
        if isinstance(module, nn.Linear) and path.endswith((".qkv", ".q_proj", ".v_proj", ".fc1", ".fc2")):
            updates.append(_ScaledUpdate(module.out_features, module.in_features, RANK).to(module.weight.device))
            register_parametrization(module, "weight", updates[-1])
    own = [one for path, one in encoder.named_parameters() if path.startswith(("embeddings.", "post_layernorm."))]
    return nn.ModuleDict({"updates": updates, "own": nn.ParameterList(own)})
