"""Check params against the project's data and catalogues, without loading a model."""

from collections.abc import Mapping
from dataclasses import replace

from keepsight.artifacts.facts import Facts
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.store import NO_CLASS, Card, stored_names
from keepsight.backbones.names import DEFAULT, SMALL_CAPTIONER, resolve
from keepsight.data import limits
from keepsight.data.catalogue import Catalogue
from keepsight.data.identity import digests_of, identities_of
from keepsight.errors import KeepsightError, brief, unknown
from keepsight.params import Params
from keepsight.pipeline import idle, release
from keepsight.scenarios.choice import learned_kinds, scenario_for, scenario_named
from keepsight.scenarios.class_incremental import check as class_incremental
from keepsight.scenarios.generation import check as generation
from keepsight.scenarios.generation.scoring import read_tokenizer
from keepsight.scenarios.multi_label import check as multi_label
from keepsight.scenarios.parts.split_check import SplitCheck
from keepsight.scenarios.parts.task_sizes import task_images


def missing_datasets(layout: Layout, params: Params) -> dict[str, str]:
    """How to get each catalogue dataset that the params name and `data/` lacks. Any other name is an error."""
    present, known = stored_names(layout.data), Catalogue(layout.pipeline)
    missing = {}
    for name in (*params.datasets, *params.photo_sets):
        limits.check_dataset_name(name)
        if name in present:
            continue
        if (layout.data / name).exists():
            raise KeepsightError(
                f"data/{name} was not made by Keepsight. Move it out, and run `keepsight add {name} PATH`."
            )
        if name in stored_names(release.starter_data(layout.root)):
            missing[name] = f"run `keepsight add {name}`"
            continue
        if (entry := known.find(name)) and entry.name != name:
            raise KeepsightError(f"In params.yaml, write {entry.name} for {name}.")
        if not entry:
            raise KeepsightError(
                f"{unknown('dataset', name, present or known.datasets)} Add your own with `keepsight add NAME PATH`."
            )
        missing[name] = entry.how_to_get()
    return missing


def require_datasets(layout: Layout, params: Params) -> None:
    if missing := missing_datasets(layout, params):
        name, advice = next(iter(missing.items()))
        way_out = f" Or leave it out: `keepsight use --without {name}`." if name in params.upstream else ""
        raise KeepsightError(f"data/ lacks {brief(missing)}. For {name}, {advice}.{way_out}")


def check_params(layout: Layout, params: Params) -> Facts:
    """The plan is checked once the datasets that it splits are there."""
    limits.check_task_count(params.task_count)
    idle.refuse_idle_seeds(params)
    source = resolve(params.backbone, layout.pipeline / "backbones.yaml")
    scenario = scenario_named(params.scenario)
    if source.generates != (generates := scenario.generates):
        raise KeepsightError(
            f"{params.backbone} {'cannot write text' if generates else 'only writes text'}, so it does not serve the "
            f"{params.scenario} scenario. Try `keepsight use --backbone {SMALL_CAPTIONER if generates else DEFAULT}`."
        )
    if source.patch_size and params.image_size and params.image_size % source.patch_size:
        raise KeepsightError(
            f"`image_size` must be a multiple of {source.patch_size}, the patch size of {params.backbone}."
        )
    if params.upstream and not source.has_text:
        raise KeepsightError(f"{params.backbone} has no text tower, and so no zero-shot skill. Set `upstream: []`.")
    present = stored_names(layout.data)
    cards = {name: Card.load(layout.data / name) for name in params.datasets if name in present}
    _check_kinds(params, cards)
    _check_photo_sets(cards, {name: Card.load(layout.data / name) for name in params.photo_sets if name in present})
    facts = _check_tasks(layout, params, cards) if cards.keys() >= set(params.learned) else Facts.of_tasks([])
    notes = [*facts.notes, *idle.notes(params, cards)]
    return replace(
        facts, has_text=source.has_text, notes=notes, tasks=params.task_count, has_inbox=bool(params.unlabelled)
    )


def _check_tasks(layout: Layout, params: Params, cards: Mapping[str, Card]) -> Facts:
    splits = SplitCheck(layout.data, params, cards, lambda name: identities_of(layout.data / name, layout.identities))
    notes, repeated = splits.require_enough_groups(), splits.repeats()

    def digests(name: str) -> dict[str, list[bytes]]:
        return digests_of(layout.data / name, layout.identities)

    match params.scenario:
        case "class_incremental":
            facts = class_incremental.check(layout.data, params, cards, digests, repeated)
        case "multi_label":
            facts = multi_label.check(layout.data, params, cards, digests, repeated)
        case "generation":
            read_tokenizer(layout.pipeline)  # now, and not after the last task
            facts = generation.check(params, cards)
    first_images = task_images(params, cards)[0]
    return replace(facts, notes=[*facts.notes, *notes, *splits.notes(repeated)], first_images=first_images)


def _check_photo_sets(cards: Mapping[str, Card], photo_sets: Mapping[str, Card]) -> None:
    for name, card in cards.items():
        if card.classes == [NO_CLASS]:
            raise KeepsightError(
                f"{name} has no classes. Use it with `keepsight use --unlabelled {name}` or `--strangers {name}`."
            )
    for name, card in photo_sets.items():
        if card.kind != "single-label" or "train" not in card.counts:
            raise KeepsightError(f"{name} cannot serve as plain photos. Add its images again with --no-classes.")


def _check_kinds(params: Params, cards: Mapping[str, Card]) -> None:
    scenario = scenario_named(params.scenario)
    for name, card in cards.items():
        if name in params.upstream and card.kind not in scenario.upstream:
            raise KeepsightError(
                f"{name} holds {card.kind} data, which cannot be upstream in the {params.scenario} scenario. "
                f"Leave it out: `keepsight use --without {name}`."
            )
        if name in params.learned and card.kind not in learned_kinds(params, name):
            advice = f"`keepsight use --downstream {name}` changes to {scenario_for(card.kind)}."
            if name in params.appended and (params.scenario, card.kind) == ("multi_label", "single-label"):
                advice = "With `keepsight use --tagging own`, each photo's class is learned as a tag."
            raise KeepsightError(
                f"{name} holds {card.kind} data, which the {params.scenario} scenario cannot learn. {advice}"
            )
