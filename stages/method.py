"""Resolve the method's gin settings and code into the checkpoint that the first task starts from."""

from keepsight.layout import Layout
from keepsight.learning.lifecycle import describe
from keepsight.params import Params
from keepsight.storage import read_json
from stages.running import run


def method(layout: Layout, params: Params) -> None:
    facts = read_json(layout.checked)
    start, views = describe(layout.root, params.scenario, params.method, params.tuning, params.bindings, **facts)
    start.save(layout.checkpoint(0))
    views.save(layout.view_request)


if __name__ == "__main__":
    run(method)
