"""Run the layers of a tower whose own weights are never trained through `kernels`.

The modules and their weights stay as they are, and only `forward` is replaced. A layer goes back to its own `forward`
whenever the result could differ: in an export, or once a method has hooked or replaced one of its parts.
"""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from keepsight.backbones.attention import attended
from keepsight.backbones.int8 import Int8Matrix
from keepsight.backbones.kernels import Matrix, has_bfloat16

QUICK_GELU = 1.702  # QuickGELU(x) = x sigmoid(1.702 x) = SiLU(1.702 x) / 1.702
Make = Callable[[Callable[[], tuple[Tensor, Tensor | None]]], Matrix]


def accelerate(tower: nn.Module, precision: str) -> None:
    """A layer that has been through this already keeps its kernels."""
    make: Make = partial(Int8Matrix, dtype=torch.float32)
    if precision != "int8":
        make = partial(Matrix, dtype=getattr(torch, precision))
    for module in tower.modules():
        if "forward" not in vars(module) and (fast := _outside_products(module, precision) or _fast(module, make)):
            module.forward = _Forward(module, fast, precision)


def for_export(tower: nn.Module, make: Make) -> None:
    """Give a float32 tower other kernels, which an exported graph keeps."""
    for module in tower.modules():
        if fast := _fast(module, make):
            module.forward = _Forward(module, fast, "float32", traceable=True)


class _Forward:
    def __init__(self, module: nn.Module, fast: Callable[..., Tensor], precision: str, traceable: bool = False) -> None:
        self._module, self._fast, self._precision, self._traceable = module, fast, precision, traceable
        self._parts, self._weights = list(module.children()), _fingerprint(module)

    def __call__(self, x: Tensor, *given: Any, **named: Any) -> Any:
        if self._applies(x):
            return self._fast(x, *given, **named)
        return type(self._module).forward(self._module, x, *given, **named)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        """A copy of the layer has weights of its own, and may be trained."""
        return partial(type(self._module).forward, deepcopy(self._module, memo))

    def _applies(self, x: Tensor) -> bool:
        module = self._module
        if list(module.children()) != self._parts or any(p._forward_hooks or p._forward_pre_hooks for p in self._parts):
            return False
        if torch.compiler.is_exporting():
            return self._traceable
        if torch.is_grad_enabled() and any(one.requires_grad for one in module.parameters()):
            return False
        in_bfloat16 = torch.is_autocast_enabled(x.device.type)
        return in_bfloat16 == (self._precision == "bfloat16") and _fingerprint(module) == self._weights


def _fingerprint(module: nn.Module) -> list[tuple[int, int]]:
    """It changes when a weight is replaced or written to."""
    return [(id(one), 0 if one.is_inference() else one._version) for one in module.parameters()]


def _kind(module: nn.Module) -> str:
    """By name, as importing a library to compare classes takes seconds."""
    return f"{type(module).__module__}.{type(module).__name__}"


def _fast(module: nn.Module, make: Make) -> Callable[..., Tensor] | None:
    if type(module) is nn.Linear:
        return make(partial(_weight_and_bias, module))
    if is_plain_attention(module):
        return _attention(module, make)
    if _is_plain_timm_attention(module):
        return _timm_attention(module, make)
    parts = [type(part).__name__ for part in module.children()] if type(module) is nn.Sequential else []
    return _feed_forward(module, make) if parts == ["Linear", "QuickGELU", "Linear"] else None


def _outside_products(module: Any, precision: str) -> Callable[..., Tensor] | None:
    """The layers that `make` has no part in. They take a notable share of the time only in int8, or on a card."""
    if _cuts_patches(module) and (precision == "int8" or module.weight.is_cuda):
        return _patches(module, precision)
    is_norm = _kind(module) == "open_clip.layers.LayerNorm"
    return _norm(module) if is_norm and precision == "bfloat16" and module.weight.is_cuda else None


def _norm(layer: Any) -> Callable[..., Tensor]:
    """On a card, autocast would copy a bfloat16 input to float32 and back. The kernel adds up in float32 anyway."""
    weight, bias = layer.weight.detach().bfloat16(), layer.bias.detach().bfloat16()

    def forward(x: Tensor) -> Tensor:
        if x.dtype != torch.bfloat16:
            return layer_norm(x, layer.normalized_shape, layer.weight, layer.bias, layer.eps)
        with torch.autocast(x.device.type, enabled=False):
            return layer_norm(x, layer.normalized_shape, weight, bias, layer.eps)

    return forward


def _weight_and_bias(layer: Any) -> tuple[Tensor, Tensor | None]:
    return layer.weight.detach().flatten(1), None if layer.bias is None else layer.bias.detach()


def _cuts_patches(module: Any) -> bool:
    plain = type(module) is nn.Conv2d and module.padding == (0, 0) and module.dilation == (1, 1) and module.groups == 1
    return bool(plain and module.stride == module.kernel_size != (1, 1))


def _patches(layer: Any, precision: str) -> Callable[..., Tensor]:
    """A convolution whose windows do not overlap is one product. In 8 bits, it would lose a smooth image's details."""
    given = torch.bfloat16 if precision == "bfloat16" else torch.float32
    dtype = torch.bfloat16 if precision == "int8" and layer.weight.is_cpu and has_bfloat16() else given
    matrix = Matrix(partial(_weight_and_bias, layer), dtype)
    height, width = layer.kernel_size

    def forward(x: Tensor) -> Tensor:
        rows, columns = x.shape[2] // height, x.shape[3] // width
        covered = x.to(dtype)[:, :, : rows * height, : columns * width]
        grid = covered.unflatten(3, (columns, width)).unflatten(2, (rows, height))
        return matrix(grid.permute(0, 2, 4, 1, 3, 5).flatten(3)).to(given).permute(0, 3, 1, 2)

    return forward


def _feed_forward(branch: nn.Module, make: Make) -> Callable[..., Tensor]:
    """QuickGELU's factor goes into the two matrices. That leaves SiLU, which the first product applies as it goes."""
    first: Any
    last: Any
    first, _, last = branch.children()
    up = make(lambda: (QUICK_GELU * first.weight.detach(), QUICK_GELU * first.bias.detach()))
    down = make(lambda: (last.weight.detach() / QUICK_GELU, last.bias.detach()))
    return lambda x: down(up(x, then_silu=True))


def is_plain_attention(module: Any) -> bool:
    """open_clip's, with none of its options."""
    return (
        _kind(module) == "open_clip.transformer.Attention"
        and module.in_proj_weight is not None
        and module.in_proj_bias is not None
        and module.logit_scale is None
        and module.head_scale is None
        and all(isinstance(norm, nn.Identity) for norm in (module.ln_q, module.ln_k, module.ln_inner))
    )


def _is_plain_timm_attention(module: nn.Module) -> bool:
    """With no norm or gate of its own."""
    layers = {name for name, part in module.named_children() if not isinstance(part, nn.Identity | nn.Dropout)}
    return _kind(module) == "timm.layers.attention.Attention" and layers == {"qkv", "proj"}


def _scaling_queries(weight: Tensor, bias: Tensor | None, scale: float, rows: slice) -> tuple[Tensor, Tensor]:
    """Some rows of the stacked matrices of queries, keys and values, with the queries' scale in them."""
    factors = weight.new_ones(len(weight))
    factors[: len(weight) // 3] = scale
    offsets = torch.zeros_like(factors) if bias is None else bias.detach()
    return weight.detach()[rows] * factors[rows, None], (offsets * factors)[rows]


def _attention(attention: Any, make: Make) -> Callable[..., Tensor]:
    """Queries, keys and values are one product."""
    width, heads = attention.in_proj_weight.shape[1], attention.num_heads

    def matrix(first: int, end: int) -> Matrix:
        rows = slice(first * width, end * width)
        return make(lambda: _scaling_queries(attention.in_proj_weight, attention.in_proj_bias, attention.scale, rows))

    together, queries, keys_and_values = matrix(0, 3), matrix(0, 1), matrix(1, 3)

    def forward(
        x: Tensor, k_x: Tensor | None = None, v_x: Tensor | None = None, attn_mask: Tensor | None = None
    ) -> Tensor:
        k_x, v_x = x if k_x is None else k_x, x if v_x is None else v_x
        if k_x is not v_x:
            own: Tensor = type(attention).forward(attention, x, k_x, v_x, attn_mask)
            return own
        if k_x is x:
            q, k, v = together(x).unflatten(-1, (3, heads, -1)).unbind(2)
        else:
            q = queries(x).unflatten(-1, (heads, -1))
            k, v = keys_and_values(k_x).unflatten(-1, (2, heads, -1)).unbind(2)
        if attn_mask is not None and attn_mask.ndim == 3:
            attn_mask = attn_mask.unflatten(0, (-1, heads))
        output: Tensor = attention.out_proj(attended(q, k, v, attn_mask, isinstance(together, Int8Matrix)))
        return output

    return forward


def _timm_attention(attention: Any, make: Make) -> Callable[..., Tensor]:
    together = make(lambda: _scaling_queries(attention.qkv.weight, attention.qkv.bias, attention.scale, slice(None)))

    def forward(x: Tensor, attn_mask: Tensor | None = None, is_causal: bool = False) -> Tensor:
        if attn_mask is not None or is_causal:
            own: Tensor = type(attention).forward(attention, x, attn_mask, is_causal)
            return own
        q, k, v = together(x).unflatten(-1, (3, attention.num_heads, -1)).unbind(2)
        output: Tensor = attention.proj(attended(q, k, v, None, isinstance(together, Int8Matrix)))
        return output

    return forward
