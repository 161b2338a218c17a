"""Show the results to a person."""

from keepsight.artifacts.layout import Layout
from keepsight.params import Params
from keepsight.pipeline import reporting
from keepsight.scenarios.choice import scenario_named


def report(layout: Layout, params: Params) -> None:
    reporting.write(layout, scenario_named(params.scenario).report)
