"""The `zero_shot` and `features` stages: the only passes of the frozen image encoder over a dataset."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from keepsight.artifacts import embeddings
from keepsight.artifacts.features import Features
from keepsight.artifacts.shards import Shards
from keepsight.artifacts.texts import read_items, save_responses
from keepsight.backbones.generative.captioner import Captioner
from keepsight.backbones.generative.responding import Item, frozen_embeddings, respond
from keepsight.data.sampling import Selection
from keepsight.distributed.splitting import joined
from keepsight.metrics.arrays import Array


@torch.no_grad()
def features(captioner: Captioner, shards: Shards, chosen: Selection, out: Path) -> None:
    means = []

    def each_image() -> Iterator[Array]:
        images = shards.blobs(chosen.split, chosen.ids)
        for encoded in captioner.over_images(captioner.encode_pixels, images, "encode images"):
            batch = encoded.cpu().numpy()
            means.append(batch.mean(1))
            yield from batch

    embeddings.write(out, each_image())
    labels, no_texts = shards.labels(chosen.split)[chosen.ids], np.zeros((len(shards.card.classes), 0), np.float32)
    Features(chosen.split, chosen.ids, labels, np.concatenate(means), no_texts).save(out)


def zero_shot(captioner: Captioner, shards: Shards, chosen: Selection, out: Path) -> None:
    features(captioner, shards, chosen, out)
    joined([])  # wait until they are written
    stored = read_items(shards, out)
    items = [Item(one.image, one.embedding, one.question, ocr=one.ocr) for one in stored]
    texts = respond(captioner, lambda batch: captioner.align(frozen_embeddings(captioner, batch)), items)
    save_responses(out, {out.name: {one.key: text for one, text in zip(stored, texts, strict=True)}})
