"""Resolve the method's gin settings and code into the checkpoint that the first task starts from."""

from dataclasses import replace

from keepsight.artifacts.facts import Facts
from keepsight.artifacts.layout import Layout
from keepsight.learning.configuration import imports
from keepsight.learning.lifecycle import describe
from keepsight.params import Params
from keepsight.pipeline import digests


def method(layout: Layout, params: Params) -> None:
    facts = Facts.load(layout.checked)
    start, views = describe(layout.root, params.scenario, params.method, params.tuning, params.bindings, facts)
    code = digests.of_method(layout.root, imports(start.config))
    replace(start, code=code | start.code).save(layout.checkpoint(0))
    views.save(layout.view_request)
