"""Shard and encode a set of photos that is used without classes."""

import numpy as np

from keepsight.artifacts.layout import Layout
from keepsight.artifacts.shards import Shards
from keepsight.data.sampling import Selection
from keepsight.data.sharding import write_shards
from keepsight.distributed.roles import is_silent
from keepsight.distributed.splitting import joined
from keepsight.params import Params
from keepsight.pipeline.backbone import frozen_backbone_of
from keepsight.pipeline.timed_store import TimedStore
from keepsight.scenarios.parts import encoding


def photos(layout: Layout, params: Params, dataset: str) -> None:
    folders = layout.own_folders(dataset)
    if not is_silent():
        write_shards(layout.data / dataset, folders.shards, Shards(layout.shards(params.downstream)).rendering)
    joined([])  # wait until they are written
    shards = Shards(folders.shards)
    chosen = Selection("train", np.arange(len(shards.labels("train"))))
    encoding.features(frozen_backbone_of(layout, params), TimedStore(layout), shards, chosen, folders.training)
