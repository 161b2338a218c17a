"""Choose one dataset's training images, and encode them with the frozen model."""

from keepsight.artifacts.layout import Layout
from keepsight.artifacts.repeats import Repeats
from keepsight.artifacts.shards import Shards
from keepsight.data.sampling import training_images
from keepsight.params import Params
from keepsight.scenarios.choice import scenario_named


def features(layout: Layout, params: Params, dataset: str, role: str = "downstream") -> None:
    shards = Shards(layout.shards(dataset))
    skipped = Repeats.load(layout.repeats(dataset)).ids if role == "appended" else None
    chosen = training_images(shards, params.shots, params.scored_on, params.sample_seed, skipped)
    scenario = scenario_named(params.scenario)
    backbone = scenario.backbone(layout.backbone, params.image_size, params.precision, params.memory)
    scenario.encode(backbone, shards, chosen, layout.features(dataset))
