"""Teach the method one task."""

from functools import partial

from keepsight.artifacts.layout import Layout
from keepsight.artifacts.plan_files import Plan, train_file
from keepsight.learning.lifecycle import learn_task, needs_replay, replay, start_task
from keepsight.params import Params
from keepsight.scenarios.choice import scenario_named


def train(layout: Layout, params: Params, task: str) -> None:
    scenario = scenario_named(params.scenario)
    backbone = partial(scenario.backbone, layout.backbone, params.image_size, params.precision, params.memory)
    plan = Plan.load(train_file(layout.plan, int(task)))
    if needs_replay(layout, plan):
        replay(layout, backbone, plan, params.seed, partial(scenario.task, layout))
        return
    method = start_task(layout, backbone(), plan, params.seed)
    learn_task(method, scenario.task(layout, plan, method), layout, plan)
