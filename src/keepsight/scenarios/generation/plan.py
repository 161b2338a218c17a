"""The `plan` stage: which topics each task teaches. All topics are scored after every task."""

from collections.abc import Mapping

from keepsight.artifacts.facts import Facts
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.store import Card
from keepsight.params import Params
from keepsight.scenarios.parts import planning


def check(params: Params, cards: Mapping[str, Card]) -> Facts:
    return Facts.of_tasks(planning.check(params, cards))


def write(layout: Layout, params: Params) -> None:
    planning.write(layout, planning.curriculum(params), params.upstream, looks_ahead=True)
