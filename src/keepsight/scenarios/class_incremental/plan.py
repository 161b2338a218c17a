"""The `plan` stage: which classes each task teaches."""

from collections.abc import Mapping

from keepsight.artifacts.backbone_info import BackboneInfo
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.store import Card
from keepsight.params import Params
from keepsight.scenarios.parts import planning


def check(params: Params, cards: Mapping[str, Card]) -> list[list[str]]:
    return planning.check(params, cards, names_may_overlap=True)


def write(layout: Layout, params: Params) -> None:
    """Where every task is a dataset of its own, the later ones are scored too, if the backbone can name them."""
    has_text = BackboneInfo.load(layout.backbone).has_text
    looks_ahead = has_text and len(params.tasks) == len(params.learned)
    planning.write(layout, planning.curriculum(params), params.upstream, looks_ahead, scores_rest=has_text)
