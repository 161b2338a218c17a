"""The tuning of a run whose preset follows a paper, and whose data is a few photos of the user's own."""

from dataclasses import replace

from keepsight.artifacts.checkpoint import AUTO, PAPER, Checkpoint
from keepsight.artifacts.facts import Facts
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.store import Card
from keepsight.commands.project.choice import Choice
from keepsight.commands.project.method_notes import noted
from keepsight.data.catalogue import Catalogue
from keepsight.params import Params


def fitted(
    layout: Layout, params: Params, facts: Facts, choice: Choice, has_new_data: bool, remarks: list[str]
) -> tuple[Params, Checkpoint]:
    """The params, and their method before its first task. A tuning that the user may have named earlier stays."""
    method = _described(layout, params, facts)
    if "tuning" in choice.values or not _lacks_images(layout, params, method, facts):
        return params, method
    few = f"The paper's settings need more than the {facts.first_images} training images of the first task"
    if has_new_data:
        params = params.model_copy(update={"tuning": AUTO})
        method = _described(layout, params, facts)
        remarks.append(f"{few}, so the tuning is now auto. `--tuning paper` keeps them.")
    elif "method" in choice.values or choice.preset:
        remarks.append(f"{few}. `--tuning auto` fits them to the data.")
    return params, method


def _described(layout: Layout, params: Params, facts: Facts) -> Checkpoint:
    def ask() -> Checkpoint:
        from keepsight.pipeline.stages.method import described  # imports torch

        return described(layout, params, facts)[0]

    return noted(layout, params, ("start", replace(facts, notes=[])), Checkpoint, ask)


def _lacks_images(layout: Layout, params: Params, method: Checkpoint, facts: Facts) -> bool:
    """Whether a paper's settings would meet a few photos of the user's own. The papers' own datasets keep them."""
    if method.tuning != PAPER or params.tuning == AUTO or facts.first_images is None:
        return False
    known = Catalogue(layout.pipeline).datasets.get(params.downstream)
    if known and known.classes == len(Card.load(layout.data / params.downstream).classes):
        return False
    question = "has too few", method.config, facts.first_images
    return noted(layout, params, question, bool, lambda: _has_too_few(layout, params, method, facts))


def _has_too_few(layout: Layout, params: Params, method: Checkpoint, facts: Facts) -> bool:
    from keepsight.learning.configuration import build, method_files  # they import torch
    from keepsight.learning.tuning import files_of, has_few

    built = build(method.config)
    has_others = files_of(method_files(layout.root / "gin", params.scenario)[params.method], AUTO, few=True)
    return has_few(built, facts.first_images) and bool(has_others or "edit" not in built.supports)
