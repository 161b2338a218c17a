"""Teach the method one task."""

from keepsight.layout import Layout
from keepsight.params import Params
from keepsight.scenarios import step
from stages.running import run


def train(layout: Layout, params: Params, task: str) -> None:
    backbone = step(params.scenario, "model").load(layout.backbone, params.image_size, params.precision, params.memory)
    step(params.scenario, "train").train(layout, backbone, int(task), params.seed)


if __name__ == "__main__":
    run(train, splits=True)
