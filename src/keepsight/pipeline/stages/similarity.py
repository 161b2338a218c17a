"""Measure how near each task lies to each upstream dataset."""

from keepsight.layout import Layout
from keepsight.params import Params
from keepsight.scenarios.similarity import write


def similarity(layout: Layout, params: Params) -> None:
    write(layout, params.distance, params.beta)
