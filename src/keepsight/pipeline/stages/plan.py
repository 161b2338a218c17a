"""Split the classes into tasks."""

from keepsight.artifacts.layout import Layout
from keepsight.params import Params
from keepsight.scenarios.choice import scenario_named


def plan(layout: Layout, params: Params) -> None:
    scenario_named(params.scenario).plan(layout, params)
