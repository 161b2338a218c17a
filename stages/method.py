"""Resolve the method's gin settings and code into the checkpoint that the first task starts from."""

from keepsight.layout import Layout
from keepsight.learning.lifecycle import describe
from keepsight.params import Params
from stages.running import run


def method(layout: Layout, params: Params) -> None:
    describe(layout.root, params.method, params.tuning, params.bindings).save(layout.checkpoint(0))


if __name__ == "__main__":
    run(method)
