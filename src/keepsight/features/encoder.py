"""The only pass of a frozen image tower over images. It encodes those that a store lacks."""

import json
from collections.abc import Iterator, Sequence
from functools import cache

import torch
from torch import Tensor

from keepsight.artifacts.images import Blob
from keepsight.artifacts.storage import digest, digest_of
from keepsight.backbones.backbone import Backbone
from keepsight.distributed.splitting import joined
from keepsight.features import libraries
from keepsight.features.store import Encoded, FeatureStore
from keepsight.home import PACKAGE
from keepsight.pictures.rendering import CROP, Rendering

# All code between an image file and its features. A test holds this list against the imports of this module.
CODE = (
    "artifacts/images.py",
    "pictures/fitting.py",
    "pictures/ground.py",
    "pictures/identity.py",
    "pictures/opening.py",
    "pictures/pages.py",
    "pictures/preparation.py",
    "pictures/reading.py",
    "pictures/reduction.py",
    "pictures/rendering.py",
    "pictures/value_range.py",
    "backbones/attention.py",
    "backbones/backbone.py",
    "backbones/blocks.py",
    "backbones/frozen.py",
    "backbones/int8.py",
    "backbones/kernels.py",
    "backbones/loading.py",
    "backbones/plain_vit.py",
    "backbones/second_tower.py",
    "backbones/towers.py",
    "backbones/undrawn.py",
    "backbones/generative/captioner.py",
    "backbones/generative/families.py",
    "distributed/device.py",
    "distributed/splitting.py",
    "features/encoder.py",
)


def encoder_digest(backbone: Backbone, rendering: Rendering = CROP) -> str:
    """It changes with whatever can change an image's features by more than rounding."""
    settings = [backbone.identity, rendering.stored(), libraries.of_the_encoder(), _code_digest()]
    return digest_of(json.dumps(settings).encode())[:32]


def encoded(
    backbone: Backbone, store: FeatureStore, pixels: Sequence[bytes], blobs: Sequence[Blob], rendering: Rendering = CROP
) -> Iterator[Encoded]:
    """Each image's features, by its pixel digest. `backbone` has no method attached, and `rendering` made the blobs."""
    encoder = encoder_digest(backbone, rendering)
    lacking = set(joined(list(store.lacking(encoder, pixels))))  # every process must encode the same images
    wanted = {image: blob for image, blob in zip(pixels, blobs, strict=True) if image in lacking}
    if wanted:
        store.put(encoder, zip(wanted, _each_image(backbone, list(wanted.values())), strict=True))
        joined([])  # wait until they are written
    return store.get(encoder, pixels)


@cache
def _code_digest() -> str:
    return digest(*(PACKAGE / name for name in CODE))


def _each_image(backbone: Backbone, blobs: Sequence[Blob]) -> Iterator[Encoded]:
    for outputs, inner in _one_behind(backbone.over_images(backbone.encode_frozen, blobs, "encode images")):
        for output, own in zip(outputs.numpy(), inner.half().numpy(), strict=True):
            yield Encoded(output.copy(), own.copy())  # a view would keep its whole batch in memory


def _one_behind(batches: Iterator[tuple[Tensor, Tensor]]) -> Iterator[tuple[Tensor, Tensor]]:
    """On the CPU. A batch is waited for only once the next one is under way, so that a GPU always has work."""
    waiting: list[tuple[Tensor, Tensor, torch.cuda.Event]] = []
    for final, inner in batches:
        if not final.is_cuda:
            yield final.cpu(), inner.cpu()
            continue
        waiting.append((final.to("cpu", non_blocking=True), inner.to("cpu", non_blocking=True), torch.cuda.Event()))
        waiting[-1][2].record()
        if len(waiting) > 1:
            yield _arrived(*waiting.pop(0))
    for batch in waiting:
        yield _arrived(*batch)


def _arrived(final: Tensor, inner: Tensor, copied: torch.cuda.Event) -> tuple[Tensor, Tensor]:
    copied.synchronize()
    return final, inner
