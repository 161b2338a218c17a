"""The `views` stage: encode changed copies of the training images, if the method asks for any."""

from pathlib import Path

import numpy as np

from keepsight.data.features import Features
from keepsight.data.sampling import ranks
from keepsight.data.shards import Shards
from keepsight.data.views import ViewBank, ViewRequest
from keepsight.layout import Layout


def write(layout: Layout, dataset: str, image_size: int | None, precision: str, seed: int) -> None:
    request, out = ViewRequest.load(layout.view_request), layout.views(dataset)
    if request.views:
        _encode(layout, dataset, request, (image_size, precision), seed, out)
    else:
        ViewBank(np.zeros(0, np.int64), np.zeros((0, 0, 0), np.float32)).save(out)


def _encode(
    layout: Layout, dataset: str, request: ViewRequest, running: tuple[int | None, str], seed: int, out: Path
) -> None:
    import torch  # only here: most methods ask for nothing, and the stage is then over in a moment

    from keepsight.backbones.backbone import Backbone
    from keepsight.learning.augmentation import augment

    frozen = Features.load(layout.features(dataset))
    ids = frozen.ids[ranks(frozen.labels, seed) < (request.images_per_class or len(frozen.ids))]
    backbone = Backbone(layout.backbone, *running)
    batches = backbone.pixel_batches(Shards(layout.shards(dataset)).blobs(frozen.split, ids), "encode views")
    torch.manual_seed(seed)
    with torch.no_grad():
        features = [
            torch.stack([backbone.encode_pixels(augment(pixels, steps)) for steps in request.views], dim=1).cpu()
            for pixels in batches
        ]
    ViewBank(ids, torch.cat(features).numpy()).save(out)
