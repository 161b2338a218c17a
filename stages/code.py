"""Record the code that each stage imports, so that an edit reruns exactly the stages that it reaches."""

from keepsight.layout import Layout
from keepsight.params import Params
from keepsight.project import fingerprints
from stages.running import run


def code(layout: Layout, params: Params) -> None:
    fingerprints.write(layout, params.scenario)


if __name__ == "__main__":
    run(code)
