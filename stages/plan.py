"""Split the classes into tasks."""

from keepsight.layout import Layout
from keepsight.params import Params
from keepsight.scenarios import step
from stages.running import run


def plan(layout: Layout, params: Params) -> None:
    planner = step(params.scenario, "plan")
    planner.write(layout, planner.curriculum(params), params.upstream)


if __name__ == "__main__":
    run(plan)
