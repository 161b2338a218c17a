"""Products with a matrix that is never trained, in 8 bits, forward and backward."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import linear, pad, silu

from keepsight.backbones.kernels import USUAL_ROWS, Matrix, Product, agree, float_product

GROUP = 32  # channels that `spread` mixes
EIGHT_BITS, SEVEN_BITS = 127, 63  # the largest whole number of each
ZERO = 128  # the byte that stands for 0 in an input

Multiply = Callable[[Tensor], Tensor]  # int8 [..., in], which it may overwrite -> float32 [..., out]


class Int8Matrix(Matrix):
    """The product in 8 bits, between float32 tensors, on any device.

    Each row of W and each token has a scale of its own. So no calibration images are needed, and an image's features
    depend on no other image of its batch.
    """

    def prepared(self, weight: Tensor, bias: Tensor | None) -> Product:
        largest = largest_weight() if weight.is_cpu else None
        whole, scales = rounded(spread(weight), largest or EIGHT_BITS)
        multiply = (_packed if largest else _emulated)(whole, scales.flatten())
        offset = weight.new_zeros(len(weight)) if bias is None else bias

        def product(x: Tensor, then_silu: bool) -> Tensor:
            levels, steps = rounded(spread(x))
            output = multiply(levels)
            torch.addcmul(offset, output, steps, out=output)
            return silu(output, inplace=True) if then_silu else output

        return product


def spread(x: Tensor) -> Tensor:
    """[..., d] -> a new [..., d rounded up to whole groups], each group turned by a Hadamard matrix.

    A few channels of a ViT are far larger than the rest, and would leave those only a few of the 255 steps. The turn
    shares them out, and leaves the product of two turned vectors as it was.
    """
    x = pad(x, (0, missing)) if (missing := -x.shape[-1] % GROUP) else x
    return _turn(x.device)(x.reshape(-1, GROUP), False).view(x.shape)


def hadamard() -> Tensor:
    """[GROUP, GROUP], symmetric, and its own inverse."""
    matrix = torch.ones(1, 1)
    while len(matrix) < GROUP:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix.mul(GROUP**-0.5)


def rounded(x: Tensor, largest: int = EIGHT_BITS) -> tuple[Tensor, Tensor]:
    """[..., d], which it overwrites -> int8 [..., d], and each row's step [..., 1]."""
    steps = torch.maximum(x.amax(-1, True), -x.amin(-1, True)).clamp_(min=1e-20) / largest
    return x.mul_(1 / steps).round_().to(torch.int8), steps


@cache
def largest_weight() -> int | None:
    """The largest that this processor's integer kernel multiplies exactly. None if it has no fast one.

    Without VNNI, oneDNN adds pairs of products in 16 bits. 2 * 255 * 127 overflows there, and 2 * 255 * 63 does not.
    """
    if torch.cpu.get_capabilities().get("avx2"):
        for largest in (EIGHT_BITS, SEVEN_BITS):
            if _is_exact(largest):
                return largest
    return None


def _is_exact(largest: int) -> bool:
    x, whole = torch.full((4, 64), EIGHT_BITS, dtype=torch.int8), torch.full((16, 64), largest, dtype=torch.int8)
    expected = _emulated(whole, torch.ones(16))(x)
    return agree(lambda: _packed(whole, torch.ones(16))(x), expected)


@cache
def _turn(device: torch.device) -> Product:
    return float_product(hadamard().to(device), None)


def _packed(whole: Tensor, steps: Tensor) -> Multiply:
    calls, zeros = torch.ops.onednn, torch.zeros(len(whole), dtype=torch.long)
    packed = calls.qlinear_prepack(whole, [USUAL_ROWS, whole.shape[1]])

    def multiply(levels: Tensor) -> Tensor:
        unsigned = levels.view(torch.uint8).add_(ZERO)
        output: Tensor = calls.qlinear_pointwise(
            unsigned, 1.0, ZERO, packed, steps, zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return output

    return multiply


def _emulated(whole: Tensor, steps: Tensor) -> Multiply:
    """The same numbers, at the speed of float32."""
    weight = whole.float()
    return lambda levels: linear(levels.float(), weight) * steps
