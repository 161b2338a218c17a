"""Encode the images that one dataset is scored on, and score the frozen model on them."""

from keepsight.artifacts.layout import Layout
from keepsight.artifacts.repeats import Repeats
from keepsight.artifacts.shards import Shards
from keepsight.data.sampling import scored_images
from keepsight.params import Params
from keepsight.scenarios.choice import scenario_named


def zero_shot(layout: Layout, params: Params, dataset: str, role: str) -> None:
    shards = Shards(layout.shards(dataset))
    if role == "upstream":
        shots = None if params.upstream_budget else params.test_shots
        chosen = scored_images(shards, shots, params.upstream_budget, "test", params.sample_seed)
    else:
        skipped = Repeats.load(layout.repeats(dataset)).ids if role == "appended" else None
        chosen = scored_images(shards, params.test_shots, None, params.scored_on, params.sample_seed, skipped)
    scenario = scenario_named(params.scenario)
    backbone = scenario.backbone(layout.backbone, params.image_size, params.precision, params.memory)
    scenario.baseline(backbone, shards, chosen, layout.zero_shot(dataset))
