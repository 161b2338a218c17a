"""Measure how near each task lies to each upstream dataset."""

from keepsight.artifacts.layout import Layout
from keepsight.params import Params
from keepsight.pipeline.similarity import write


def similarity(layout: Layout, params: Params) -> None:
    write(layout, params.distance, params.beta)
