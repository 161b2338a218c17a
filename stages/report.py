"""Show the results to a person."""

from keepsight.layout import Layout
from keepsight.params import Params
from keepsight.scenarios import reporting, step
from stages.running import run


def report(layout: Layout, params: Params) -> None:
    reporting.write(layout, step(params.scenario, "report").compose)


if __name__ == "__main__":
    run(report)
