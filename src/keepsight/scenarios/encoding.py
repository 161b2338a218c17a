"""The only passes of frozen image and text towers over a dataset."""

from pathlib import Path

import torch

from keepsight.backbones.backbone import Backbone
from keepsight.data.features import Features
from keepsight.data.sampling import Selection
from keepsight.data.shards import Shards
from keepsight.learning.inputs import fill
from keepsight.storage import write_json


@torch.no_grad()
def features(backbone: Backbone, shards: Shards, chosen: Selection, out: Path) -> Features:
    prompts = fill(shards.card.templates, shards.card.classes)
    texts = backbone.encode_classes(prompts) if backbone.info.has_text else torch.empty(len(prompts), 0)
    result = Features(
        split=chosen.split,
        ids=chosen.ids,
        labels=shards.labels(chosen.split)[chosen.ids],
        images=backbone.encode_images(shards.blobs(chosen.split, chosen.ids)).cpu().numpy(),
        texts=texts.cpu().numpy(),
    )
    result.save(out)
    return result


def zero_shot(backbone: Backbone, shards: Shards, chosen: Selection, out: Path) -> None:
    frozen = features(backbone, shards, chosen, out)
    accuracy = None
    if backbone.info.has_text and shards.card.kind == "single-label":
        accuracy = 100 * int(((frozen.images @ frozen.texts.T).argmax(1) == frozen.labels).sum()) / len(frozen.ids)
    write_json(out / "baseline.json", {"accuracy": accuracy, "images": len(frozen.ids)})
