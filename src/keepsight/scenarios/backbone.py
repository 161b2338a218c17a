"""The pretrained model, as each scenario runs it."""

from pathlib import Path

from keepsight.backbones.backbone import Backbone
from keepsight.backbones.generative.captioner import Captioner
from keepsight.backbones.loading import SavedWeights
from keepsight.distributed.memory import UNLIMITED, Memory
from keepsight.params import Scenario
from keepsight.pictures.rendering import Kind


def backbone_for(
    scenario: Scenario,
    folder: Path,
    image_size: int | None,
    precision: str,
    preparation: Kind = "crop",
    memory: Memory = UNLIMITED,
    mapped: bool = False,
) -> Backbone:
    """With several labels, the papers squeeze images into the square, since a crop would cut labelled objects away."""
    if scenario == "generation":
        return Captioner(folder, image_size, precision, memory=memory)
    weights = SavedWeights(folder, mapped=mapped)
    return Backbone(weights, image_size, precision, squeezes(scenario, preparation), memory, preparation)


def squeezes(scenario: Scenario, preparation: Kind) -> bool:
    return scenario == "multi_label" and preparation == "crop"
