"""Show the results to a person."""

from keepsight.layout import Layout
from keepsight.params import Params
from keepsight.scenarios import step
from stages.running import run


def report(layout: Layout, params: Params) -> None:
    step(params.scenario, "report").write(layout)


if __name__ == "__main__":
    run(report)
