"""Split the classes into tasks."""

from keepsight.layout import Layout
from keepsight.params import Params
from keepsight.scenarios import step
from stages.running import run


def plan(layout: Layout, params: Params) -> None:
    step(params.scenario, "plan").write(layout, params)


if __name__ == "__main__":
    run(plan)
