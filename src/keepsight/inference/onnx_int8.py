"""The arithmetic of `precision: int8` in ONNX's standard operators."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad, silu

from keepsight.backbones import frozen
from keepsight.backbones.int8 import EIGHT_BITS, GROUP, SEVEN_BITS, ZERO, hadamard, rounded, spread
from keepsight.backbones.kernels import Matrix, Product


class _GraphMatrix(Matrix):
    def prepared(self, weight: Tensor, bias: Tensor | None) -> Product:
        """A graph may run on any processor, so its weights have the 7 bits that are exact without VNNI."""
        whole, scales = rounded(spread(weight), SEVEN_BITS)
        columns, scales, turn = whole.T.contiguous(), scales.flatten(), hadamard().to(weight.device)
        zero, one = weight.new_tensor(ZERO, dtype=torch.uint8), weight.new_ones(())

        def sums(x: Tensor) -> Tensor:
            if not torch.compiler.is_exporting():
                return linear(x.round(), whole.float())
            levels = torch.onnx.ops.symbolic("QuantizeLinear", (x, one, zero), dtype=torch.uint8, shape=x.shape)
            shape = (*x.shape[:-1], len(whole))
            return torch.onnx.ops.symbolic("MatMulInteger", (levels, columns, zero), dtype=torch.int32, shape=shape)

        def product(x: Tensor, then_silu: bool) -> Tensor:
            x = pad(x, (0, missing)) if (missing := -x.shape[-1] % GROUP) else x
            x = (x.reshape(-1, GROUP) @ turn).view(x.shape)
            steps = torch.maximum(x.amax(-1, True), -x.amin(-1, True)).clamp(min=1e-20) / EIGHT_BITS
            output = sums(x * (1 / steps)).float() * scales * steps
            output = output if bias is None else output + bias
            return silu(output) if then_silu else output

        return product


def quantise(tower: nn.Module) -> None:
    """The tower must then run once before it is traced, which rounds its weights."""
    frozen.for_export(tower, lambda read: _GraphMatrix(read, torch.float32))
