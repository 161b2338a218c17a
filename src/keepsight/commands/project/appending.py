"""Settle what newly appended datasets mean for the classes, and say what every new change will do."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from keepsight.artifacts.layout import Layout
from keepsight.artifacts.store import Card, read_own_ids, stored_names
from keepsight.commands.project import presets
from keepsight.commands.project.choice import Choice
from keepsight.data.history import History, Moved
from keepsight.data.identity import digests_of
from keepsight.data.spelling import spelling_key
from keepsight.data.stored_contents import contents_of
from keepsight.errors import KeepsightError, brief, unknown
from keepsight.params import Edit, Match, Params, chain, validate
from keepsight.scenarios.choice import learned_kinds
from keepsight.scenarios.class_incremental.steps import histories


def settled(layout: Layout, params: Params, before: Mapping[str, Any], choice: Choice) -> tuple[Params, list[str]]:
    """The params with the user's word on classes and on moved photos, and a line for each thing that will change."""
    is_same_run = before.get("downstream") == params.downstream
    new = [name for name in params.appended if not (is_same_run and name in (before.get("appended") or ()))]
    if not params.takes_changes or not set(params.learned) <= set(stored_names(layout.data)):
        return params, []
    if any(Card.load(layout.data / name).kind not in learned_kinds(params, name) for name in params.learned):
        return params, []  # `check_params` names the fault
    if choice.append and "appending" not in choice.values:
        preset = presets.preset_values(layout, choice.preset) if choice.preset else {}
        # Datasets that stand in for those of MTIL or X-TAIL are appended as that protocol has it.
        appending = preset["appending"] if preset.get("appended") else _appending(layout, params, new)
        params = params.model_copy(update={"appending": appending})
    params = params.model_copy(update={"matches": _matches(layout, params, before if is_same_run else {}, choice)})
    if not (new and params.appending == "update") and all(edit.checked for edit in params.edits):
        return params, []

    lines: list[str] = []
    edits: list[Edit] = []
    dropped: list[str] = []
    for history, edit in _steps(layout, params):
        task = history.tasks[-1]
        if edit:
            edits.append(edit if edit.checked else _checked(history, edit))
        elif task.dataset in new and params.appending == "update":
            fresh, moved = history.arrivals()
            history.require_settled([label for label, count in fresh.items() if count])
            lines += _described(history, fresh)
            if params.fits_thresholds:
                lines += about_checked(history, Card.load(layout.data / task.dataset))
            if moved:
                lines.append(_about_moved(task.dataset, moved, choice.moved))
            if moved and choice.moved == "relabel":
                edits.append(_relabelling(task.dataset, moved))
                if not fresh:
                    dropped.append(task.dataset)
    return _rewritten(params, edits, dropped), lines


def _appending(layout: Layout, params: Params, new: Sequence[str]) -> str:
    """A run that keeps datasets apart goes on so, unless that would give one class name to two classes unasked."""
    earlier = [name for name in params.learned if name not in new]
    if params.appending == "update" or len(earlier) == 1:
        return "update"
    names = {name: {spelling_key(word) for word in Card.load(layout.data / name).classes} for name in params.learned}
    seen = set().union(*(names[name] for name in earlier))
    for name in new:
        if shared := sorted(names[name] & seen):
            raise KeepsightError(
                f"{name} has the known class(es) {brief(shared, 5)}, and this run keeps its datasets apart. Give them "
                "the new photos with `--appending update`, or make classes of their own with `--appending apart`."
            )
        seen |= names[name]
    return "apart"


def _matches(layout: Layout, params: Params, before: Mapping[str, Any], choice: Choice) -> list[Match]:
    """An earlier word lasts as long as its dataset is appended."""
    earlier = params.matches or [Match.model_validate(match) for match in before.get("matches") or ()]
    matches = {(match.dataset, match.id): match for match in earlier if match.dataset in params.appended}
    if not (choice.new_classes or choice.same_classes or choice.skipped_classes):
        return list(matches.values())
    own_ids = {}
    for dataset in [name for name in params.appended if name in choice.append] or params.appended:
        own_ids[dataset] = read_own_ids(layout.data / dataset) or Card.load(layout.data / dataset).classes
    return list((matches | chosen_matches(choice, own_ids)).values())


def chosen_matches(choice: Choice, own_ids: Mapping[str, Sequence[str]]) -> dict[tuple[str, str], Match]:
    """What the choice says of the classes of these datasets, by dataset and id."""
    matches = {}
    ids: dict[str, list[tuple[str, str]]] = {}  # by key, with the datasets that have it
    for dataset, class_ids in own_ids.items():
        for class_id in class_ids:
            ids.setdefault(spelling_key(class_id), []).append((dataset, class_id))
    words: list[tuple[str, dict[str, Any]]] = [(word, {}) for word in choice.new_classes]
    words += [(word, {"skip": True}) for word in choice.skipped_classes]
    for pair in choice.same_classes:
        cuts = [at for at, sign in enumerate(pair) if sign == "=" and pair[at + 1 :].strip()]
        if not cuts:
            raise KeepsightError(
                f"--same-class takes an appended class and a known one, as ID=CLASS, and not '{pair}'."
            )
        cut = next((at for at in cuts if spelling_key(pair[:at]) in ids), cuts[0])  # an id may hold the sign too
        words.append((pair[:cut], {"same_as": pair[cut + 1 :].strip()}))
    for word, meaning in words:
        if spelling_key(word) not in ids:
            raise unknown("appended class", word, [found[0][1] for found in ids.values()])
        found = ids[spelling_key(word)]
        if not meaning:  # a class is new only once
            found = found[:1] if choice.append else found[-1:]
        for dataset, class_id in found:
            matches[dataset, class_id] = Match(dataset=dataset, id=class_id, **meaning)
    return matches


def _steps(layout: Layout, params: Params) -> Iterator[tuple[History, Edit | None]]:
    cards = {name: Card.load(layout.data / name) for name in params.learned}
    digests = cache(lambda name: digests_of(layout.data / name, layout.identities))
    edits = iter(sorted(params.edits, key=lambda edit: params.learned.index(edit.after)))
    for history, _ in histories(params, cards, lambda name: contents_of(layout.data, name, cards[name], digests)):
        yield history, None if history.tasks[-1].routes else next(edits)


def _checked(history: History, edit: Edit) -> Edit:
    """With its photos' digests, it outlasts a dataset that is stored again with moved or deleted files."""
    pixels = edit.pixels or [history.pixels_of(dataset, source).hex() for dataset, source, _ in edit.correct]
    return edit.model_copy(update={"pixels": pixels, "checked": True})


def _described(history: History, fresh: Counter[int]) -> Iterator[str]:
    task = history.tasks[-1]
    own_ids = history.datasets[task.dataset].own_ids
    new, more, skipped = [], [], []
    for label, known in task.routes.items():
        if known is None:
            skipped.append(own_ids[label])
        elif known in task.brought:
            new.append(f"{known}: {fresh[label]}")
        elif fresh[label]:
            spelt = "" if own_ids[label] == known.id else f" from {own_ids[label]}"
            more.append(f"{known}: {fresh[label]}{spelt}")
    for words, found in (("New classes, with their photos", new), ("More photos", more), ("Not learned", skipped)):
        if found:
            yield f"{words} in {task.dataset}: {'; '.join(found[:50])}{'; ...' if len(found) > 50 else ''}."


def about_checked(history: History, card: Card) -> Iterator[str]:
    """What a tagger takes as absent in the last dataset."""
    task = history.tasks[-1]
    if card.kind == "single-label" and len(card.classes) > 1:
        yield f"{task.dataset} has one tag a photo, so the other tags that it mentions count as absent there."
    if unmentioned := [known for known in history.classes if known not in task.routes.values()]:
        yield (
            f"{task.dataset} never mentions {brief(unmentioned, 10)}, which are not checked on its photos. "
            "To say that a tag is absent, give the table a column of 0s and 1s for each tag."
        )


def _about_moved(dataset: str, moved: Sequence[Moved], decision: str | None) -> str:
    listed = brief((f"{photo.source} ({photo.has}, here {photo.comes_as})" for photo in moved), 5)
    start = f"{dataset} has {len(moved)} known photo(s) under another class: {listed}."
    if decision is None:
        raise KeepsightError(f"{start} Take these labels with `--moved relabel`, or keep the old with `--moved keep`.")
    return f"{start} They {'get the new' if decision == 'relabel' else 'keep the old'} label."


def _relabelling(dataset: str, moved: Sequence[Moved]) -> Edit:
    rows: list[tuple[str, str, str | None]] = [(photo.dataset, photo.source, photo.correction) for photo in moved]
    return Edit(after=dataset, correct=rows, pixels=[photo.pixels.hex() for photo in moved], checked=True)


def _rewritten(params: Params, edits: Sequence[Edit], dropped: Sequence[str]) -> Params:
    """A dataset that only moves photos is no task of its own, and its edits follow the one before."""
    follows: dict[str, str] = {}
    for place, name in enumerate(params.learned):
        follows[name] = follows[params.learned[place - 1]] if name in dropped else name
    appended = [name for name in params.appended if name not in dropped]
    changed = {
        "appended": appended,
        "edits": [edit.model_dump() | {"after": follows[edit.after]} for edit in edits],
        "matches": [match for match in params.matches if match.dataset in appended],
        "tasks": chain(params.downstream_tasks + len(appended) + len(edits)),
    }
    return validate(params.model_dump() | changed)
