"""Score the model as it stands after one task."""

from keepsight.artifacts.layout import Layout
from keepsight.artifacts.plan_files import Plan, evaluate_file
from keepsight.learning.lifecycle import load_method
from keepsight.params import Params
from keepsight.scenarios.choice import scenario_named


def evaluate(layout: Layout, params: Params, task: str) -> None:
    scenario = scenario_named(params.scenario)
    backbone = scenario.backbone(layout.backbone, params.image_size, params.precision, params.memory)
    method = load_method(layout.checkpoint(int(task)), backbone)
    scenario.evaluate(layout, Plan.load(evaluate_file(layout.plan, int(task))), method)
