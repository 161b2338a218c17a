"""Choose the downstream set's training images, and encode them with the frozen model."""

from keepsight.artifacts.layout import Layout
from keepsight.artifacts.shards import Shards
from keepsight.data.identity import training_groups
from keepsight.data.sampling import training_images
from keepsight.params import Params
from keepsight.pipeline.backbone import frozen_backbone_of
from keepsight.pipeline.timed_store import TimedStore
from keepsight.scenarios.parts import encoding


def features(layout: Layout, params: Params, dataset: str) -> None:
    folders = layout.own_folders(dataset)
    shards = Shards(folders.shards)
    groups = training_groups(shards)
    chosen = training_images(
        shards, params.shots, params.scored_on, params.sample_seed, groups=groups, shots_seed=params.shots_seed
    )
    encoding.features(frozen_backbone_of(layout, params), TimedStore(layout), shards, chosen, folders.training)
