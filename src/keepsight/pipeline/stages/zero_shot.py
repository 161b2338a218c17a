"""Encode the images that one dataset is scored on, and score the frozen model on them."""

from keepsight.artifacts.layout import Layout
from keepsight.artifacts.shards import Shards
from keepsight.data.identity import training_groups
from keepsight.data.sampling import scored_images, scored_shots
from keepsight.params import Params
from keepsight.pipeline.backbone import frozen_backbone_of
from keepsight.pipeline.timed_store import TimedStore
from keepsight.scenarios.parts import encoding


def zero_shot(layout: Layout, params: Params, dataset: str, role: str) -> None:
    folders = layout.own_folders(dataset)
    shards = Shards(folders.shards)
    if role == "upstream":
        shots = None if params.upstream_budget else params.test_shots
        chosen = scored_images(shards, shots, params.upstream_budget, "test", params.sample_seed)
    else:
        groups, shots = training_groups(shards), scored_shots(params.shots, params.test_shots, params.scored_on)
        chosen = scored_images(shards, shots, None, params.scored_on, params.sample_seed, groups=groups)
    encoding.zero_shot(frozen_backbone_of(layout, params), TimedStore(layout), shards, chosen, folders.scored)
