"""An image tower in other runtimes, at each of their precisions and under each of their own quantisers."""

import copy
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import torch
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.quantization.matmul_nbits_quantizer import DefaultWeightOnlyQuantConfig, MatMulNBitsQuantizer
from torch import Tensor, nn

from keepsight.inference.onnx_graph import INPUT

Encoder = Callable[[Tensor], Tensor]  # normalised pixels -> features
Side = tuple[str, str, Encoder]  # the runtime, and its precision


def in_torch(tower: nn.Module, precisions: list[str]) -> Iterator[Side]:
    """Weights in bfloat16 are faster than autocast."""
    for precision in precisions:
        yield "open_clip", precision, _at(precision, copy.deepcopy(tower).to(getattr(torch, precision)))
    fastest = copy.deepcopy(tower).to(getattr(torch, precisions[-1]))
    yield "torch.compile", precisions[-1], _at(precisions[-1], _compiled(fastest))
    yield "open_clip", "int8, dynamic", torch.ao.quantization.quantize_dynamic(_with_linear_attention(tower))
    if find_spec("torchao"):
        from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_

        quantised = _with_linear_attention(tower).to(getattr(torch, precisions[-1]))
        quantize_(quantised, Int8DynamicActivationInt8WeightConfig())
        yield "torch.compile", "int8, torchao", _at(precisions[-1], _compiled(quantised))


def in_onnxruntime(graph: Path) -> Iterator[Side]:
    yield "ONNX Runtime", "float32", session(graph)
    dynamic, blocks = graph.with_name("dynamic.onnx"), graph.with_name("blocks.onnx")
    quantize_dynamic(graph, dynamic, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=False)
    yield "ONNX Runtime", "int8, dynamic", session(dynamic)
    settings = DefaultWeightOnlyQuantConfig(block_size=128, is_symmetric=True, accuracy_level=4, bits=8)
    quantiser = MatMulNBitsQuantizer(onnx.load(graph), bits=8, algo_config=settings)
    quantiser.process()
    quantiser.model.save_model_to_file(str(blocks))
    yield "ONNX Runtime", "int8, in blocks", session(blocks)


def in_openvino(graph: Path, precisions: list[str], calibration: list[Tensor]) -> Iterator[Side]:
    if not find_spec("openvino"):
        return
    import nncf
    import openvino

    core, hints = openvino.Core(), {"float32": "f32", "bfloat16": "bf16"}

    def read() -> Any:
        model = core.read_model(graph)
        model.reshape(list(calibration[0].shape))
        return model

    def encoder(model: Any, precision: str) -> Encoder:
        settings = {"INFERENCE_PRECISION_HINT": hints[precision], "INFERENCE_NUM_THREADS": torch.get_num_threads()}
        compiled = core.compile_model(model, "CPU", settings)
        return lambda x: torch.tensor(compiled(x.numpy())[0])

    for precision in precisions:
        yield "OpenVINO", precision, encoder(read(), precision)
    # In float32, it also rounds the inputs of such weights, in groups.
    yield "OpenVINO", "int8, dynamic", encoder(nncf.compress_weights(read()), "float32")
    batches = nncf.Dataset([batch.numpy() for batch in calibration])
    calibrated = nncf.quantize(read(), batches, model_type=nncf.ModelType.TRANSFORMER, subset_size=len(calibration))
    yield "OpenVINO", "int8, calibrated", encoder(calibrated, precisions[-1])


def session(graph: Path) -> Encoder:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # it would slow the next side down
    running = onnxruntime.InferenceSession(graph, options)
    return lambda x: torch.from_numpy(running.run(None, {INPUT: x.numpy()})[0])


def _at(precision: str, tower: Encoder) -> Encoder:
    return lambda x: tower(x.to(getattr(torch, precision))).float()


def _compiled(tower: nn.Module) -> Encoder:
    return torch.compile(tower, dynamic=False, options={"freezing": True})


class _LinearAttention(nn.Module):
    """open_clip's, with its input matrix as an `nn.Linear`, which is all that torch's quantisers look for."""

    def __init__(self, attention: Any) -> None:
        super().__init__()
        self.heads, self.out_proj = attention.num_heads, attention.out_proj
        self.in_proj = nn.Linear(*attention.in_proj_weight.T.shape)
        self.in_proj.weight, self.in_proj.bias = attention.in_proj_weight, attention.in_proj_bias

    def forward(self, x: Tensor, k_x: Tensor, v_x: Tensor, attn_mask: None = None) -> Tensor:
        q, k, v = self.in_proj(k_x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(q[:, :, : x.shape[1]], k, v)
        return self.out_proj(mixed.transpose(1, 2).flatten(2))


def _with_linear_attention(tower: Any) -> nn.Module:
    tower = copy.deepcopy(tower)
    for block in tower.transformer.resblocks:
        block.attn = _LinearAttention(block.attn)
    return tower
