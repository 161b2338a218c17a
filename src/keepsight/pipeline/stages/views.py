"""Encode what the method asks for in one dataset: changed copies of training images, and its own prompt."""

from keepsight.artifacts.layout import Layout
from keepsight.params import Params
from keepsight.pipeline import viewing
from keepsight.scenarios.choice import scenario_named


def views(layout: Layout, params: Params, dataset: str) -> None:
    scenario = scenario_named(params.scenario)
    viewing.write(
        layout,
        dataset,
        lambda: scenario.backbone(layout.backbone, params.image_size, params.precision, params.memory),
        params.sample_seed,
    )
