"""CLIP ViT-B/16's image tower in Keepsight, open_clip, torch.compile, ONNX Runtime and OpenVINO, as JSON.

    python -m benchmarks.encoders PHOTOS

PHOTOS is a folder of images. OpenVINO needs `openvino` and `nncf`, and torch.compile's int8 needs `torchao`. All sides
get the same decoded batch, and the others get the tower with its shortened last block, as Keepsight runs it. The sides
take turns, and each one's best turn counts. `cosine` is the mean against open_clip's float32 features, on images that
no quantiser was calibrated on.

With ONEDNN_MAX_CPU_ISA=AVX2 and ATEN_CPU_CAPABILITY=avx2, Keepsight works as on a processor that has neither bfloat16
nor VNNI. Only open_clip in float32 then stands beside it, because the other sides do not keep to those switches.
"""

import contextlib
import json
import os
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import torch
from torch import Tensor

from benchmarks import encoder_peers as peers
from keepsight.artifacts.images import Blob
from keepsight.backbones.backbone import Backbone
from keepsight.backbones.fetch import save_backbone
from keepsight.backbones.loading import keeping_models
from keepsight.backbones.names import resolve
from keepsight.distributed.device import native_precision
from keepsight.inference import onnx_graph, onnx_int8
from keepsight.pipeline.release import HOME

BATCH, TURNS = 8, 4  # each turn has a batch of its own
CALIBRATION_BATCHES = 4
AVX2_ONLY = os.environ.get("ONEDNN_MAX_CPU_ISA") == "AVX2"


def fetched(name: str, out: Path) -> Path:
    save_backbone(name, resolve(name, HOME / "pipeline" / "backbones.yaml"), out)
    return out


def sides(model: Path, calibration: list[Tensor]) -> Iterator[peers.Side]:
    """The first is the reference."""
    (base := Backbone(model)).read_class_token_only()
    tower, example, graph = base.model.visual, calibration[0][:2], model.with_name("float32.onnx")
    precisions = list(dict.fromkeys(("float32", native_precision())))  # emulated bfloat16 would take minutes
    in_torch = peers.in_torch(tower, precisions)
    yield next(in_torch)
    for precision in (*precisions, "int8"):
        yield "Keepsight", precision, _ours(Backbone(model, precision=precision))
    if AVX2_ONLY:
        return
    yield from in_torch
    onnx_graph._trace(tower, example, "CLIP", graph)
    yield from peers.in_openvino(graph, precisions, calibration)
    yield from peers.in_onnxruntime(graph)
    onnx_int8.quantise(tower)
    tower(example)
    onnx_graph._trace(tower, example, "CLIP", rounded := model.with_name("int8.onnx"))
    yield "Keepsight's ONNX export", "int8", peers.session(rounded)


def measure(encoders: list[peers.Side], batches: list[Tensor]) -> list[dict[str, object]]:
    for _, _, encode in encoders:  # to warm up, and to compile
        encode(batches[0])
    turns = [[_timed(encode, batch) for _, _, encode in encoders] for batch in batches]
    features = [torch.cat([turn[side][0] for turn in turns]) for side in range(len(encoders))]
    return [
        {
            "runtime": runtime,
            "precision": precision,
            "images_per_second": BATCH / min(turn[side][1] for turn in turns),
            "cosine": torch.cosine_similarity(features[side], features[0]).mean().item(),
        }
        for side, (runtime, precision, _) in enumerate(encoders)
    ]


def prepared(model: Path, photos: Path) -> list[Tensor]:
    files = sorted(path for path in photos.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg", ".png"))
    chosen = random.Random(0).sample(files, BATCH * (TURNS + CALIBRATION_BATCHES))
    backbone = Backbone(model)
    return list(backbone.normalised(backbone.pixels([Blob(path) for path in chosen])).split(BATCH))


def _ours(backbone: Backbone) -> peers.Encoder:
    backbone.read_class_token_only()
    backbone.fix_weights()

    def encode(x: Tensor) -> Tensor:
        with backbone.autocast():
            return backbone.model.visual(x).float()

    return encode


def _timed(encode: peers.Encoder, batch: Tensor) -> tuple[Tensor, float]:
    time.sleep(0.05)  # until the threads of the side before have stopped spinning
    started = time.perf_counter()
    return encode(batch), time.perf_counter() - started


def main(photos: Path) -> list[dict[str, object]]:
    features = {"avx2": True} if AVX2_ONLY else torch.cpu.get_capabilities()
    processor = mock.patch.object(torch.cpu, "get_capabilities", return_value=features)
    with processor, tempfile.TemporaryDirectory() as scratch, keeping_models(), torch.no_grad():
        model = fetched("clip-vit-b16", Path(scratch) / "model")
        batches = prepared(model, photos)
        return measure(list(sides(model, batches[TURNS:])), batches[:TURNS])


if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):
        rows = main(Path(sys.argv[1]))
    print(json.dumps(rows, indent=1))
