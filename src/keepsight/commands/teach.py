"""`keepsight teach`: what `add`, `use` and `run` do for new photos, new classes and corrections, as one change."""

import filecmp
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from keepsight.artifacts.layout import Layout
from keepsight.artifacts.storage import read_json
from keepsight.artifacts.store import own_files, stored_names
from keepsight.commands.project import pinned, presets
from keepsight.commands.project.choice import Choice
from keepsight.commands.project.dataset_names import names_for
from keepsight.commands.project.locking import drafting, locked
from keepsight.commands.teaching import movement, sorting
from keepsight.commands.teaching.state import State
from keepsight.data import account, corrections, ingest, lessons
from keepsight.data.lessons import Lesson
from keepsight.data.readers.search import Options
from keepsight.errors import KeepsightError, brief
from keepsight.params import Params, load
from keepsight.pipeline import checks, release
from keepsight.pipeline.finished import Finished, consult
from keepsight.report import text

PRESET = "classifier"

Say = Callable[[str], object]


@dataclass(frozen=True)
class Request:
    path: Path
    options: Options = field(default_factory=Options)  # how to read it
    choices: ingest.Choices = field(default_factory=ingest.Choices)
    choice: Choice = field(default_factory=Choice)  # the user's word on classes, on moved photos, and on the backbone
    dry_run: bool = False


def teach(layout: Layout, request: Request, say: Say = print) -> None:
    """A lesson that is refused leaves the project as it was. One with nothing new still makes what is pending."""
    release.require_refreshed(layout.root)
    with locked(layout):
        pinned.put_in_place(layout)
        params = load(layout.params)
        is_first = presets.learns_only_starters(layout, params)
        with drafting(layout) as scratch:
            (_first if is_first else _later)(layout, params, request, scratch, say)
        if not request.dry_run:
            _run(layout, None if is_first else _scored(layout), say)


def undo(layout: Layout, say: Say = print) -> None:
    """Take back the last change, whichever command made it, and run."""
    with locked(layout):
        said = _use(layout, Choice(undo=True))
        say(account.printable([line for line in said.splitlines() if line.startswith("Undid")]))
        _run(layout, _scored(layout), say)


def _first(layout: Layout, params: Params, request: Request, scratch: Path, say: Say) -> None:
    if request.choice.new_classes or request.choice.same_classes or request.choice.skipped_classes:
        raise KeepsightError("--new-class, --same-class and --skip-class serve a project that has learned classes.")
    none_stored = corrections.Stored(layout.data, [], lambda _: {})
    lesson = lessons.read(request.path, scratch, request.options, [], lambda: none_stored)
    name, draft = _free_name(layout, request.path), scratch / "new"
    findings = ingest.ingest(lesson.listing, request.choices, None if request.dry_run else draft)
    if findings.card.kind == "single-label" and len(findings.card.classes) < 2:
        raise KeepsightError(
            f"{request.path} has one class, {findings.card.classes[0]}, and a first model needs two. "
            "Name a folder that holds a folder of photos for each class."
        )
    if request.dry_run:
        say(account.described(name, findings, dry_run=True))
        return
    choice = _first_choice(layout, params, request.choice.values)
    name, said = _store_and_use(layout, name, draft, lambda stored: replace(choice, downstream=stored))
    say(account.described(name, findings, dry_run=False))
    say(f"\n{said}")
    _about_strangers(lesson, say)


def _first_choice(layout: Layout, params: Params, given: Mapping[str, Any]) -> Choice:
    """What the user has chosen already stays: all of it after `keepsight use classifier`, and else the backbone."""
    if params.preparation == "whole":
        return Choice(values=given)
    values: dict[str, Any] = {"precision": params.precision}
    if params.backbone not in presets.starter_backbones(layout) and "backbone" not in given:
        values |= {"backbone": params.backbone, "image_size": params.image_size}
    return Choice(preset=PRESET, values={**values, **given})


def _later(layout: Layout, params: Params, request: Request, scratch: Path, say: Say) -> None:
    _require_teachable(layout, params, request.choice)
    state, options = State(layout, params), request.options
    if params.fits_thresholds and not options.kind:
        options = replace(options, kind="multi-label")
    lesson = lessons.read(request.path, scratch, options, state.history.classes, state.stored)
    if lesson.listing.kind != (kind := "multi-label" if params.fits_thresholds else "single-label"):
        raise KeepsightError(
            f"{request.path} reads as {lesson.listing.kind} data, and this project learns {kind} data. "
            "To learn it by itself, teach it to a new project."
        )
    name, draft = _free_name(layout, request.path), scratch / "new"
    changes, remarks = sorting.Changes(request.choice), account.remarks(lesson.listing.left_out, [])
    if lesson.listing.entries:
        photos = ingest.inspect(lesson.listing, request.choices)
        changes = sorting.of_labelled(state, name, lesson, photos, request.choice, request.choices)
        remarks = _remarks(photos)
        if changes.rows and not request.dry_run:
            ingest.write(replace(photos, unlabelled=[]), changes.rows, changes.how, draft)
    sorting.drop(state, [*lesson.dropped, *lesson.strangers], changes)
    say(account.printable([*changes.lines, *remarks, *([] if changes else ["No class and no label changes."])]))
    _about_strangers(lesson, say)
    if request.dry_run or not changes:
        return
    edit = {"correct": changes.corrections, "with_append": bool(changes.rows)} if changes.corrections else {}
    if changes.rows:
        choice = replace(changes.choice, values={"appending": "update"}, moved="keep", edit=edit)
        _store_and_use(layout, name, draft, lambda stored: replace(choice, append=[stored]))
    else:
        _use(layout, Choice(edit=edit))


def _require_teachable(layout: Layout, params: Params, choice: Choice) -> None:
    if choice.values:
        options = brief(f"--{key}" for key in choice.values)
        raise KeepsightError(f"Here, {options} serves only the first model. Change it with `keepsight use`.")
    if not params.takes_changes:
        raise KeepsightError(
            "This project writes text or follows a paper's protocol for tags, so it takes no corrections. "
            "Give it a new dataset with `keepsight add NAME PATH` and `keepsight use --append NAME`."
        )
    if params.appended and params.appending == "apart":
        raise KeepsightError(
            "This project keeps the classes of its datasets apart. Join them with `keepsight use --appending update`."
        )
    checks.require_datasets(layout, params)


def _remarks(photos: ingest.Inspected) -> list[str]:
    left_out = dict(photos.left_out)
    if photos.unlabelled:
        left_out["they have no label"] = [entry.source for entry in photos.unlabelled]
    return account.remarks(left_out, photos.notes)


def _about_strangers(lesson: Lesson, say: Say) -> None:
    if lesson.strangers:
        say(f"Of none of the classes, and not learned: {text.counted(len(lesson.strangers), 'photo')}.")


def _free_name(layout: Layout, path: Path) -> str:
    taken = {folder.name.casefold() for folder in layout.data.glob("*")}
    return next(name for name in names_for(layout, path.expanduser().resolve()) if name.casefold() not in taken)


def _store_and_use(layout: Layout, name: str, draft: Path, choice_for: Callable[[str], Choice]) -> tuple[str, str]:
    """Returns the dataset's name, and what `use` said. An equal one that an undo has left behind serves again."""
    in_use = load(layout.params).datasets
    for other in stored_names(layout.data):
        if other not in in_use and _are_equal(draft, layout.data / other):
            return other, _use(layout, choice_for(other))
    pinned.pin(layout, {name: draft})
    try:
        return name, _use(layout, choice_for(name))
    except KeepsightError:
        pinned.pin(layout, without=[name])
        raise


def _use(layout: Layout, choice: Choice) -> str:
    from keepsight.commands import use  # imports torch, which a dry run does without

    return use.use(layout, choice).removesuffix(use.NEXT_STEP)


def _are_equal(first: Path, second: Path) -> bool:
    names = own_files(first)
    return names == own_files(second) and all(filecmp.cmp(first / name, second / name, False) for name in sorted(names))


def _scored(layout: Layout) -> movement.Scored | None:
    """The test photos of the last finished run, if there is one that classifies or tags."""

    def read(finished: Finished) -> movement.Scored | None:
        if finished.stamp.scenario == "class_incremental":
            return movement.of_classifier(finished.files)
        return movement.of_tagger(finished.files) if finished.files.plan.tasks[0].takes_all else None

    try:
        return consult(layout, read)
    except KeepsightError:
        return None


def _run(layout: Layout, before: movement.Scored | None, say: Say) -> None:
    from keepsight.commands.run import in_project

    in_project(layout)
    lines = ["", (layout.results / "summary.txt").read_text(encoding="utf-8")]
    if before and (after := _scored(layout)):
        measure = "F1" if "last_f1" in read_json(layout.results / "summary.json") else "accuracy"
        lines += movement.described(before, after, measure)
    say(account.printable([*lines, f"The report: {os.path.relpath(layout.results / 'report.html')}"]))
