"""The part of a choice that names datasets: what is learned, appended and edited, and what is upstream."""

from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from keepsight.artifacts.layout import Layout
from keepsight.artifacts.store import stored_names
from keepsight.commands.project import changing, presets, set_aside
from keepsight.commands.project.choice import Choice
from keepsight.data.catalogue import Catalogue
from keepsight.data.limits import check_task_count
from keepsight.errors import KeepsightError, brief
from keepsight.params import MOST_TASKS, Link, chain, validate

WITHOUT_THEM = "To go on without them, add --start-over."


def choose_datasets(
    layout: Layout, values: dict[str, Any], before: dict[str, Any], choice: Choice, remarks: list[str]
) -> bool:
    """Returns whether the choice goes on from the changes `before`, as far as they are of the same downstream set."""
    catalogue = Catalogue(layout.pipeline)

    def names(spellings: Sequence[str]) -> list[str]:
        return [catalogue.canonical(spelling, stored_names(layout.data)) for spelling in spellings]

    if not all(isinstance(values.get(key), list) for key in ("appended", "edits", "upstream", "bindings", "changes")):
        validate(values)
    if choice.undo:
        validate(values)
    tasks = choice.tasks or _downstream_tasks(values)
    values["changes"] = []  # every task has stages of its own until the method is known
    if choice.start_over and not choice.preset:
        values |= {"appended": [], "appending": "apart", "matches": [], "edits": []}
    if choice.downstream and (name := names([choice.downstream])[0]) != values.get("downstream"):
        if choice.preset and values["appended"] and not choice.append:
            remarks.append(f"Left out the preset's later datasets, {brief(values['appended'])}. `--append` adds each.")
        values |= {"downstream": name, "appended": [], "appending": "apart", "edits": []}
        if not choice.preset and (values["unlabelled"] or values["strangers"]):
            remarks.append("Left out the unlabelled photos and the strangers, which went with the earlier dataset.")
            values |= {"unlabelled": [], "strangers": []}
    keeps = _keeps_changes(layout, values, before, choice)
    if keeps:
        values |= {key: before[key] for key in ("appended", "appending", "edits", "unlabelled", "strangers")}
        validate(values | {"upstream": [], "tasks": chain(MOST_TASKS)})  # they may have been written by hand
        remarks.append(f"Kept the {set_aside.counted(values)}. {WITHOUT_THEM}")
    if choice.undo:
        remarks.append(changing.undo(values))
    appended = names(choice.append)
    if keeps or choice.may_repeat:
        appended = [name for name in appended if name not in (values["downstream"], *values["appended"])]
    values["appended"] = [*values["appended"], *appended]
    if edit := changing.edit_of(layout, choice, [values.get("downstream", ""), *values["appended"]]):
        is_kept = keeps and any(changing.is_same(edit | {"after": made["after"]}, made) for made in values["edits"])
        is_last = choice.may_repeat and any(changing.is_same(edit, made) for made in values["edits"][-1:])
        if not (is_kept or is_last):
            values["edits"] = [*values["edits"], edit]
    if isinstance(tasks, int):
        check_task_count(tasks)
        values["tasks"] = chain(tasks + len(values["appended"]) + len(values["edits"]))

    if choice.upstream is not None:
        values["upstream"] = names(choice.upstream)
    elif learned := [name for name in (values.get("downstream"), *values["appended"]) if name in values["upstream"]]:
        remarks.append(f"Took {brief(learned)} out of the upstream sets, since it is now learned.")
        values["upstream"] = [name for name in values["upstream"] if name not in learned]
    dropped = names(choice.without)
    if strangers := [name for name in dropped if name not in values["upstream"]]:
        raise KeepsightError(f"{brief(strangers)} is not among the upstream sets: {brief(values['upstream'])}.")
    values["upstream"] = [name for name in values["upstream"] if name not in dropped]
    return keeps or not (choice.preset or choice.start_over)


def _keeps_changes(layout: Layout, values: dict[str, Any], before: dict[str, Any], choice: Choice) -> bool:
    """A preset that is chosen for the dataset that is being learned keeps the user's changes to it."""
    if not (choice.preset and choice.downstream) or choice.start_over or set_aside.has_changes(values):
        return False
    if values["downstream"] != before.get("downstream") or not set_aside.has_changes(before):
        return False
    of_presets = [set_aside.history_of(preset) for preset in presets.read_presets(layout).values()]
    return set_aside.history_of(before) not in of_presets


def _downstream_tasks(values: dict[str, Any]) -> Any:
    """`tasks` may also be a mistake that the user is mending just now."""
    if not isinstance(current := values.get("tasks"), list):
        return current
    count = len(current)
    if values["changes"]:
        try:
            count = Link.model_validate(values["changes"][0]).id
        except ValidationError:
            validate(values)  # which names the mistake
    return count - len(values["appended"]) - len(values["edits"])
