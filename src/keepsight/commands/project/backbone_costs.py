"""What a backbone costs: its download, and the time of one pass on this machine."""

import re
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from huggingface_hub import constants

from keepsight.backbones.names import Source
from keepsight.distributed.machine import may_have_accelerator, native_precision

EFFICIENCY = 0.6  # of a whole pass, against its matrix products
BFLOAT16_GAIN = 4  # on a processor that has it
INT8_GAIN = 1.3  # over the fastest other precision
WIDTH = 768  # of a ViT-B


class Size(NamedTuple):
    megabytes: int  # of its files on the hub
    patch_size: int  # in its image tower
    image_size: int
    image_weights: float = 85e6  # those of a ViT-B
    language_weights: float = 0  # of a model that writes text
    image_tokens: int = 0  # that such a model reads for each image
    second: "Size | None" = None  # a second image tower's, whose files `megabytes` counts too


VIT_B16 = Size(599, 16, 224)
_BY_MODEL = {
    "ViT-B-16": VIT_B16,
    "ViT-B-32": Size(605, 32, 224),
    "vit_base_patch16_224.augreg_in21k": Size(410, 16, 224),
    "vit_base_patch16_224.dino": Size(343, 16, 224),
    "vit_small_patch14_dinov2.lvd142m": Size(88, 14, 518, 21e6),
    "vit_base_patch14_dinov2.lvd142m": Size(346, 14, 518),
    "HuggingFaceTB/SmolVLM-256M-Instruct": Size(518, 16, 512, language_weights=135e6, image_tokens=64),
    "Salesforce/blip2-opt-2.7b": Size(15_000, 14, 224, 1e9, 2.7e9, image_tokens=32),
}
SMALL_CAPTIONER = _BY_MODEL["HuggingFaceTB/SmolVLM-256M-Instruct"]


def size_of(source: Source) -> Size | None:
    """None for a model that is not in the catalogue. Only the hub could say, and `use` does not wait for it."""
    size = _BY_MODEL.get(source.model.removesuffix("-quickgelu"))
    if not (size and source.second):
        return size
    second = size_of(source.second)
    return size._replace(megabytes=size.megabytes + second.megabytes, second=second) if second else None


def is_at_hand(source: Source) -> bool | None:
    """Whether its weights are in a local folder or in the hub's cache. None if its repository is not known."""
    if source.second and not (has_second := is_at_hand(source.second)):
        return has_second
    model = source.model.removeprefix("hf-hub:")
    if model.startswith("local-dir:") or (source.generates and Path(model).is_dir()):
        return True
    revisions = {**({model: "*"} if re.fullmatch(r"[\w.-]+/[\w.-]+", model) else {}), **source.revisions}
    for repository, revision in revisions.items():
        files = Path(constants.HF_HUB_CACHE).glob(f"models--{repository.replace('/', '--')}/snapshots/{revision}/*")
        if not any(file.suffix in (".safetensors", ".bin") and file.exists() for file in files):
            return False
    return True if revisions else None


def image_seconds(size: Size, image_size: int | None, precision: str) -> float:
    """Of one frozen pass through the image towers."""
    side = image_size or size.image_size
    second = image_seconds(size.second, side, precision) if size.second else 0
    return _seconds(size.image_weights, (side // size.patch_size) ** 2 + 1, precision) + second


def language_seconds(size: Size, tokens: int, precision: str) -> float:
    """Of reading one image and so many tokens of text."""
    return _seconds(size.language_weights, size.image_tokens + tokens, precision)


def _seconds(weights: float, tokens: int, precision: str) -> float:
    return 2 * weights * tokens / (EFFICIENCY * _operations_a_second(precision))


@cache
def _operations_a_second(precision: str) -> float:
    """Of the matrix product that takes most of a transformer's time. Only a machine with a GPU needs torch for it."""
    if may_have_accelerator():
        import torch

        from keepsight.distributed.device import device

        if device().type != "cpu":
            dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32
            left, right = (torch.ones(rows, WIDTH, dtype=dtype, device=device()) for rows in (16384, 4 * WIDTH))
            return _rate(lambda: (left @ right.T)[0, 0].item(), len(left))  # reading a value waits for the GPU
    if precision == "int8":
        return INT8_GAIN * _operations_a_second(native_precision())
    tokens, weights = (np.ones((rows, WIDTH), np.float32) for rows in (256, 4 * WIDTH))
    return _rate(lambda: tokens @ weights.T, len(tokens)) * (1 if precision == "float32" else BFLOAT16_GAIN)


def _rate(product: Callable[[], object], rows: int) -> float:
    times = []
    for _ in range(4):
        started = time.perf_counter()
        product()
        times.append(time.perf_counter() - started)
    return 2 * rows * WIDTH * 4 * WIDTH / min(times)
