"""A method before its first task: its settings, checked against the changes that it is to make."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from keepsight.artifacts.checkpoint import Checkpoint
from keepsight.artifacts.facts import Change, Facts
from keepsight.artifacts.storage import digest
from keepsight.errors import KeepsightError, brief
from keepsight.learning import configuration
from keepsight.learning.method import Learner
from keepsight.learning.tuning import has_few, name_of

_WORDS: dict[Change, str] = {
    "add": "learn new classes",
    "single": "learn one appended class by itself",
    "revisit": "learn more images of a class that it knows",
    "edit": "correct labels, or merge, rename or remove classes",
}


def untaught(
    root: Path, scenario: str, name: str, tuning: str, bindings: Sequence[str], images: int | None = None
) -> Checkpoint:
    """The checkpoint before the first task, which has so many training `images`. `root` is the folder of gin files."""
    config = configuration.resolve(root, name, tuning, bindings, scenario, images)
    method = configuration.build(config)
    if missing := [file for file in method.files() if not file.is_file()]:
        raise KeepsightError(f"{name} reads {brief(missing)}. That must be a file under gin/, so that DVC sees it.")
    used = name_of(configuration.method_files(root, scenario)[name], tuning, has_few(method, images))
    digests = {file.as_posix(): digest(file) for file in method.files()}
    return Checkpoint(name, config, digests, list(method.caveats), tuning=used)


def planned(root: Path, scenario: str, name: str, tuning: str, bindings: Sequence[str], facts: Facts) -> Checkpoint:
    """As `untaught`, for a run whose tasks are known. Only a method that asks for their totals depends on them."""
    start = untaught(root, scenario, name, tuning, bindings, facts.first_images)
    totals = {"planned_tasks": facts.tasks, "planned_classes": len(facts.classes) or 1}  # none before the data is there
    if asked := _open_totals(configuration.build(start.config)):
        filled = [f"{setting} = {totals[setting]}" for setting in asked]
        return untaught(root, scenario, name, tuning, [*bindings, *filled], facts.first_images)
    return start


def _open_totals(method: Learner[Any]) -> list[str]:
    return [setting for setting in ("planned_tasks", "planned_classes") if vars(method).get(setting, 0) is None]


def require_able(method: Learner[Any], name: str, root: Path, scenario: str, facts: Facts) -> None:
    """Refuse a backbone or changes that the method cannot work with, and classes that its settings do not fit."""
    if method.needs_text and not facts.has_text:
        raise KeepsightError(f"{name} needs a text tower, and this backbone has none. Change one of the two.")
    if lacking := [change for change in facts.changes if not can(method, change)]:
        others = able(root, scenario, facts.changes, facts.has_text)
        raise KeepsightError(f"{name} cannot {_WORDS[lacking[0]]}. These can: {brief(others)}.")
    if facts.has_inbox and not method.takes_unlabelled:
        raise takes_no_inbox(name)
    if asked := _open_totals(method):
        raise KeepsightError(f"{name} must know the run's totals, and there is no plan to read. Bind {brief(asked)}.")
    try:
        method.check(facts.classes)
    except ValueError as error:
        raise KeepsightError(f"{type(method).__name__}: {error}.") from error


def takes_no_inbox(name: str) -> KeepsightError:
    return KeepsightError(f"{name} cannot learn from unlabelled photos. Leave them out, or choose `keepsight`.")


def can(method: Learner[Any], change: Change) -> bool:
    """A single new class is learned against all known ones, as in a revisit."""
    return bool({change, "edit", "revisit" if change == "single" else change} & {*method.supports})


def able(root: Path, scenario: str, changes: Sequence[Change], has_text: bool) -> Iterator[str]:
    for name in configuration.method_files(root, scenario):
        with contextlib.suppress(KeepsightError):  # a broken method is not this error's business
            method = configuration.build(configuration.resolve(root, name, scenario=scenario))
            if all(can(method, change) for change in changes) and (has_text or not method.needs_text):
                yield name
