"""The changes that `keepsight use` makes to a classifier: more photos, edits of its classes, and undoing the last."""

from pathlib import Path
from typing import Any

from keepsight.artifacts.facts import Change
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.store import stored_names
from keepsight.commands.project.choice import Choice
from keepsight.commands.project.method_notes import noted
from keepsight.data import corrections, limits
from keepsight.data.identity import digests_of
from keepsight.errors import KeepsightError
from keepsight.params import Edit, Link, Params


def undo(values: dict[str, Any]) -> str:
    """Take the last edit or appended dataset out of the params. The caller shortens `tasks`."""
    last = [values["downstream"], *values["appended"]][-1]
    if places := [place for place, edit in enumerate(values["edits"]) if edit["after"] == last]:
        latest = Edit.model_validate(values["edits"][places[-1]])
        values["edits"] = [edit for place, edit in enumerate(values["edits"]) if place != places[-1]]
        values["strangers"] = [name for name in values["strangers"] if name not in latest.strangers]
        undone = latest.described()
        if latest.with_append and values["appended"]:
            undone, values["appended"] = f"append {last} and {undone}", values["appended"][:-1]
    elif values["appended"]:
        undone, values["appended"] = f"append {last}", values["appended"][:-1]
    else:
        raise KeepsightError("There is no change to undo: nothing was appended or edited.")
    return f"Undid the last change: {undone}."


def is_same(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """Of two entries for `edits`, whether or not they have been checked."""
    return repr(Edit.model_validate(first)) == repr(Edit.model_validate(second))


def edit_of(layout: Layout, choice: Choice, learned: list[str]) -> dict[str, Any] | None:
    """The entry for `edits`, if the choice has any."""
    parts = {key: value for key, value in choice.edit.items() if value}
    limits.check_class_names(new for _, new in parts.get("rename", ()))
    if "correct" in parts:
        stored = [name for name in learned if name in stored_names(layout.data)]
        if not isinstance(labels := parts["correct"], dict):  # `keepsight teach` has found its photos already
            table = Path(labels).expanduser()
            labels = corrections.read(
                table, layout.data, stored, lambda name: digests_of(layout.data / name, layout.identities)
            )
        limits.check_class_names(label for label in labels.values() if label)
        parts["correct"] = [(photo.dataset, photo.source, label) for photo, label in labels.items()]
        parts["pixels"] = [photo.pixels.hex() for photo in labels]
    return {"after": learned[-1], **parts} if parts else None


def with_shared_stage(layout: Layout, params: Params) -> Params:
    """Put the appended datasets and the edits into `changes`, where they cost only what they add.

    A method that takes gradient steps keeps a stage for each, so that DVC caches every one of its checkpoints.
    """
    own = params.downstream_tasks
    if own == params.task_count or params.score_ahead or (params.appended and params.looks_ahead):
        return params
    if not params.takes_changes or not noted(layout, params, "edits", bool, lambda: _can(layout, params, "edit")):
        return params
    return params.model_copy(update={"tasks": params.tasks[:own], "changes": [Link(id=params.task_count, after=own)]})


def _can(layout: Layout, params: Params, change: Change) -> bool:
    from keepsight.learning import configuration, description  # they import torch

    config = configuration.resolve(
        layout.root / "gin", params.method, params.tuning, params.all_bindings, params.scenario
    )
    return description.can(configuration.build(config), change)
