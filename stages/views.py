"""Encode what the method asks for in one dataset: changed copies of training images, and its own prompt."""

from pathlib import Path

from keepsight.layout import Layout
from keepsight.params import Params
from keepsight.scenarios import step, viewing
from stages.running import run


def views(layout: Layout, params: Params, dataset: str) -> None:
    viewing.write(
        layout,
        dataset,
        lambda: step(params.scenario, "model").load(
            layout.backbone, params.image_size, params.precision, params.memory
        ),
        params.sample_seed,
    )


if __name__ == "__main__":
    run(views, splits=viewing.is_wanted(Layout(Path())))
