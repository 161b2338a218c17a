"""Show the results to a person."""

from keepsight.layout import Layout
from keepsight.params import Params
from keepsight.scenarios import reporting
from keepsight.scenarios.choice import scenario_named


def report(layout: Layout, params: Params) -> None:
    reporting.write(layout, scenario_named(params.scenario).report)
