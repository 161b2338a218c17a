"""Products with a matrix that is never trained, through the fastest kernel that this processor has.

torch gives float32 products to MKL, which reaches 60% of oneDNN's rate on an AMD processor, and lays a bfloat16 matrix
out anew for every product. The oneDNN calls that avoid both are private to torch. Each is therefore tried once against
the plain product, and the plain product is used if a release of torch has changed it.
"""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, silu

Product = Callable[[Tensor, bool], Tensor]  # x, and whether SiLU follows
USUAL_ROWS = 1600  # oneDNN chooses a layout for this many rows, and serves any number


class Matrix:
    """x -> x W^T + b in `dtype`. Gradients reach x alone."""

    def __init__(self, read: Callable[[], tuple[Tensor, Tensor | None]], dtype: torch.dtype) -> None:
        """`read` gives W [out, in] and b, and is called on first use."""
        self._read, self.dtype = read, dtype

    def __call__(self, x: Tensor, then_silu: bool = False) -> Tensor:
        if not (x.requires_grad and torch.is_grad_enabled()):
            return self.forward(x.to(self.dtype), then_silu)
        output: Tensor = _Differentiable.apply(x.to(self.dtype), self)
        return silu(output) if then_silu else output

    @cached_property
    def forward(self) -> Product:
        return self.prepared(*self._read())

    @cached_property
    def backward(self) -> Product:
        return self.prepared(self._read()[0].T.contiguous(), None)

    def prepared(self, weight: Tensor, bias: Tensor | None) -> Product:
        return float_product(weight.to(self.dtype), None if bias is None else bias.to(self.dtype))


def float_product(weight: Tensor, bias: Tensor | None) -> Product:
    if weight.is_cpu and can_pack(weight.dtype):
        return _packed(weight, bias)
    return lambda x, then_silu: silu(linear(x, weight, bias)) if then_silu else linear(x, weight, bias)


@cache
def can_pack(dtype: torch.dtype) -> bool:
    """oneDNN's bfloat16 needs AVX-512, and its float32 is only known to be fast on x86."""
    features = torch.cpu.get_capabilities()
    if not features.get("avx2" if dtype == torch.float32 else "avx512_bw"):
        return False
    x, weight = (torch.linspace(-1, 1, 4 * 64).view(4, 64).to(dtype) for _ in range(2))
    return agree(lambda: _packed(weight, weight[:, 0].clone())(x, True), silu(linear(x, weight, weight[:, 0])))


@cache
def has_bfloat16() -> bool:
    """Whether oneDNN multiplies it in this processor's hardware."""
    features = torch.cpu.get_capabilities()
    return any(features.get(name) for name in ("avx512_bf16", "amx_bf16"))


def agree(attempt: Callable[[], Tensor], expected: Tensor) -> bool:
    try:
        return torch.allclose(attempt().float(), expected.float(), rtol=0.02, atol=0.02)
    except (AttributeError, RuntimeError, TypeError):
        return False


class _Differentiable(torch.autograd.Function):
    """It keeps no activation, since only W's own gradient would need x."""

    @staticmethod
    def forward(context: Any, x: Tensor, matrix: Matrix) -> Tensor:
        context.matrix = matrix
        return matrix.forward(x, False)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.matrix.backward(gradient.contiguous(), False), None


def _packed(weight: Tensor, bias: Tensor | None) -> Product:
    calls = torch.ops.mkldnn
    packed = calls._reorder_linear_weight(weight, USUAL_ROWS)
    return lambda x, then_silu: calls._linear_pointwise(x, packed, bias, "swish" if then_silu else "none", [], "")
