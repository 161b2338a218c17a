"""Choose one dataset's training images, and encode them with the frozen model."""

from keepsight.data.sampling import training_images
from keepsight.data.shards import Shards
from keepsight.layout import Layout
from keepsight.params import Params
from keepsight.scenarios import step
from stages.running import run


def features(layout: Layout, params: Params, dataset: str) -> None:
    shards = Shards(layout.shards(dataset))
    chosen = training_images(shards, params.shots, params.scored_on, params.sample_seed)
    backbone = step(params.scenario, "model").load(layout.backbone, params.image_size, params.precision, params.memory)
    step(params.scenario, "encode").features(backbone, shards, chosen, layout.features(dataset))


if __name__ == "__main__":
    run(features, splits=True)
