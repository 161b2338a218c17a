"""Score the model as it stands after one task."""

from keepsight.layout import Layout
from keepsight.params import Params
from keepsight.scenarios import step
from stages.running import run


def evaluate(layout: Layout, params: Params, task: str) -> None:
    backbone = step(params.scenario, "model").load(layout.backbone, params.image_size, params.precision, params.memory)
    step(params.scenario, "evaluate").evaluate(layout, backbone, int(task))


if __name__ == "__main__":
    run(evaluate, splits=True)
