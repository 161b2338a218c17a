"""Resolve the method's gin settings and code into the checkpoint that the first task starts from."""

from keepsight.layout import Layout
from keepsight.learning.lifecycle import describe
from keepsight.params import Params
from keepsight.storage import read_json
from stages.running import run


def method(layout: Layout, params: Params) -> None:
    start, views = describe(layout.root, params.method, params.tuning, params.bindings, **read_json(layout.checked))
    start.save(layout.checkpoint(0))
    views.save(layout.view_request)


if __name__ == "__main__":
    run(method)
