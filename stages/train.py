"""Teach the method one task."""

from keepsight.backbones.backbone import Backbone
from keepsight.layout import Layout
from keepsight.params import Params
from keepsight.scenarios import step
from stages.running import run


def train(layout: Layout, params: Params, task: str) -> None:
    backbone = Backbone(layout.backbone, params.image_size, params.precision)
    step(params.scenario, "train").train(layout, backbone, int(task), params.seed)


if __name__ == "__main__":
    run(train)
