"""Measure how near each task lies to each upstream dataset."""

from keepsight.layout import Layout
from keepsight.params import Params
from keepsight.scenarios import step
from stages.running import run


def similarity(layout: Layout, params: Params) -> None:
    step(params.scenario, "similarity").write(layout, params.distance, params.beta)


if __name__ == "__main__":
    run(similarity)
