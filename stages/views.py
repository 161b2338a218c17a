"""Encode the changed copies of one dataset's training images that the method asks for."""

from keepsight.layout import Layout
from keepsight.params import Params
from keepsight.scenarios import step
from stages.running import run


def views(layout: Layout, params: Params, dataset: str) -> None:
    step(params.scenario, "views").write(layout, dataset, params.image_size, params.precision, params.sample_seed)


if __name__ == "__main__":
    run(views)
