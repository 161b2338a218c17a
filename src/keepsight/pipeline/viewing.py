"""The `views` stage: encode the changed copies of training images and the prompt that the method asks for, if any."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from keepsight.artifacts.features import Features
from keepsight.artifacts.images import Blob
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.shards import Shards
from keepsight.artifacts.views import ViewBank, ViewRequest
from keepsight.data.sampling import ranks
from keepsight.metrics.arrays import Array

if TYPE_CHECKING:
    from keepsight.backbones.backbone import Backbone


def is_wanted(layout: Layout) -> bool:
    return bool(ViewRequest.load(layout.view_request).views)


def write(layout: Layout, dataset: str, load_backbone: Callable[[], "Backbone"], seed: int) -> None:
    request = ViewRequest.load(layout.view_request)
    bank = ViewBank(np.zeros(0, np.int64), np.zeros((0, 0, 0), np.float32))
    load_backbone = cache(load_backbone)
    if request.views:
        frozen = Features.load(layout.features(dataset))
        ids = frozen.ids[ranks(frozen.labels, seed) < (request.images_per_class or len(frozen.ids))]
        images = Shards(layout.shards(dataset)).blobs(frozen.split, ids)
        bank = encode_views(load_backbone(), images, ids, request, seed)
    if request.template:
        bank = replace(
            bank, texts=_worded(Shards(layout.shards(dataset)).card.classes, request.template, load_backbone())
        )
    bank.save(layout.views(dataset))


def _worded(names: Sequence[str], template: str, backbone: "Backbone") -> Array:
    import torch

    from keepsight.learning.inputs import fill

    with torch.no_grad():
        return backbone.encode_classes(fill([template], names)).cpu().numpy()


def encode_views(backbone: "Backbone", images: Sequence[Blob], ids: Array, request: ViewRequest, seed: int) -> ViewBank:
    import torch  # only here: most methods ask for nothing, and the stage is then over in a moment

    from keepsight.distributed.splitting import own_stream
    from keepsight.learning.augmentation import augment

    def changed(image: torch.Tensor, number: int) -> torch.Tensor:
        """[3, H, W] -> [views, 3, H, W], whatever batch the image is in."""
        with own_stream(int(np.random.SeedSequence([seed, number]).generate_state(1)[0])):
            return torch.cat([augment(image[None], steps) for steps in request.views])

    def encode(pixels: torch.Tensor, numbers: list[int]) -> torch.Tensor:
        views = torch.stack(list(map(changed, pixels, numbers)), dim=1)
        return torch.stack([backbone.encode_frozen(view)[0] for view in views], dim=1)

    batches = backbone.over_images(encode, images, "encode views", ids.tolist())
    return ViewBank(ids, np.concatenate([batch.cpu().numpy() for batch in batches]))
