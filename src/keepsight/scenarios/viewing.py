"""The `views` stage: encode changed copies of the training images, if the method asks for any."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from keepsight.data.features import Features
from keepsight.data.sampling import ranks
from keepsight.data.shards import Shards
from keepsight.data.views import ViewBank, ViewRequest
from keepsight.layout import Layout

if TYPE_CHECKING:
    from keepsight.backbones.backbone import Backbone


def write(layout: Layout, dataset: str, load_backbone: Callable[[], "Backbone"], seed: int) -> None:
    request = ViewRequest.load(layout.view_request)
    bank = ViewBank(np.zeros(0, np.int64), np.zeros((0, 0, 0), np.float32))
    if request.views:
        bank = _encode(layout, dataset, request, load_backbone(), seed)
    bank.save(layout.views(dataset))


def _encode(layout: Layout, dataset: str, request: ViewRequest, backbone: "Backbone", seed: int) -> ViewBank:
    import torch  # only here: most methods ask for nothing, and the stage is then over in a moment

    from keepsight.learning.augmentation import augment

    frozen = Features.load(layout.features(dataset))
    ids = frozen.ids[ranks(frozen.labels, seed) < (request.images_per_class or len(frozen.ids))]
    batches = backbone.pixel_batches(Shards(layout.shards(dataset)).blobs(frozen.split, ids), "encode views")
    torch.manual_seed(seed)
    with torch.no_grad():
        features = [
            torch.stack([backbone.encode_pixels(augment(pixels, steps)) for steps in request.views], dim=1).cpu()
            for pixels in batches
        ]
    return ViewBank(ids, torch.cat(features).numpy())
