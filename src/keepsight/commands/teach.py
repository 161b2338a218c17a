"""`keepsight teach`: what `add`, `use` and `run` do for new photos, new classes and corrections, as one change."""

import filecmp
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from keepsight.artifacts.layout import Layout
from keepsight.artifacts.storage import read_json
from keepsight.artifacts.store import NO_CLASS, own_files, stored_names
from keepsight.backbones.loading import import_libraries
from keepsight.commands.project import pinned, presets
from keepsight.commands.project.choice import Choice
from keepsight.commands.project.dataset_names import names_for
from keepsight.commands.project.locking import drafting, locked
from keepsight.commands.teaching import movement, sorting
from keepsight.commands.teaching.state import State
from keepsight.data import account, corrections, ingest, lessons
from keepsight.data.readers import loose
from keepsight.data.readers.listing import Entry
from keepsight.data.readers.search import Options
from keepsight.distributed.parallel import meanwhile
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
    request = replace(request, choices=replace(request.choices, is_run_next=not request.dry_run))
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
    with _getting_ready(request):
        findings = ingest.ingest(lesson.listing, request.choices, None if request.dry_run else draft)
    if findings.card.kind == "single-label" and len(findings.card.classes) < 2:
        raise KeepsightError(
            f"{request.path} has one class, {findings.card.classes[0]}, and a first model needs two. "
            "Name a folder that holds a folder of photos for each class."
        )
    said = _about_strangers(lesson.strangers)
    if not request.dry_run:
        strangers = _strangers(layout, request, lesson.strangers, scratch)
        with _stored(layout, params, {name: draft, **strangers}) as names:
            values = {
                **request.choice.values,
                **({"strangers": [names[one] for one in strangers]} if strangers else {}),
            }
            name = names[name]
            said += ["", _use(layout, replace(_first_choice(layout, params, values), downstream=name))]
    say("\n".join([account.described(name, findings, request.dry_run), *said]))


def _getting_ready(request: Request) -> AbstractContextManager[None]:
    """What the run will need is imported while the photos are decoded."""
    return nullcontext() if request.dry_run else meanwhile(import_libraries)


def _first_choice(layout: Layout, params: Params, given: Mapping[str, Any]) -> Choice:
    """What the user has chosen already stays: all of it after `keepsight use classifier`, and else these two."""
    if params.preparation == "whole":
        return Choice(values=given)
    values: dict[str, Any] = {}
    if params.precision != presets.suited_precision(layout, params.model_dump()):
        values["precision"] = params.precision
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
        with _getting_ready(request):
            photos = ingest.inspect(lesson.listing, request.choices)
        changes = sorting.of_labelled(state, name, lesson, photos, request.choice, request.choices)
        remarks = _remarks(photos)
        if changes.rows and not request.dry_run:
            ingest.write(replace(photos, unlabelled=[]), changes.rows, changes.how, draft)
    sorting.take_out(state, lesson, changes)
    lines = [*changes.lines, *_about_strangers(changes.strangers), *remarks]
    say(account.printable([*lines, *([] if changes else ["No class and no label changes."])]))
    if request.dry_run or not changes:
        return
    appended, strangers = {name: draft} if changes.rows else {}, _strangers(layout, request, changes.strangers, scratch)
    with _stored(layout, params, appended | strangers) as names:
        _use(layout, _later_choice(params, changes, names.get(name), [names[one] for one in strangers]))


def _later_choice(params: Params, changes: sorting.Changes, appended: str | None, strangers: list[str]) -> Choice:
    """The edit names all that came with it, so that an undo takes back the whole lesson."""
    edit: dict[str, Any] = {"correct": changes.corrections, "strangers": strangers}
    edit["with_append"] = bool(appended and (changes.corrections or strangers))
    values: dict[str, Any] = {"strangers": [*params.strangers, *strangers]}
    if not appended:
        return Choice(values=values, edit=edit)
    return replace(changes.choice, values=values | {"appending": "update"}, append=[appended], moved="keep", edit=edit)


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


def _strangers(layout: Layout, request: Request, entries: Sequence[Entry], scratch: Path) -> dict[str, Path]:
    """A draft of these photos by its name, as `add --no-classes` stores them. Nothing if there are none."""
    if not entries:
        return {}
    listing = loose.listing({})
    listing.entries = [replace(entry, split="train", label=NO_CLASS) for entry in entries]
    ingest.ingest(listing, ingest.Choices(no_classes=True), draft := scratch / "strangers")
    return {_free_name(layout, request.path, "-strangers"): draft}


def _about_strangers(entries: Sequence[Entry]) -> list[str]:
    photos = text.counted(len(entries), "photo")
    return [f"Of none of the classes, which teaches `--reject`: {photos}."] if entries else []


def _free_name(layout: Layout, path: Path, ending: str = "") -> str:
    taken = {folder.name.casefold() for folder in layout.data.glob("*")}
    names = (name + ending for name in names_for(layout, path.expanduser().resolve()))
    return next(name for name in names if name.casefold() not in taken)


@contextmanager
def _stored(layout: Layout, params: Params, drafts: Mapping[str, Path]) -> Iterator[dict[str, str]]:
    """Store datasets, unless the choice of them is then refused. An equal one that an undo has left serves again.

    Gives the name that each one has under data/.
    """
    unused = [name for name in stored_names(layout.data) if name not in (*params.datasets, *params.photo_sets)]
    names = {}
    for name, draft in drafts.items():
        names[name] = next((other for other in unused if _are_equal(draft, layout.data / other)), name)
    if new := {name: draft for name, draft in drafts.items() if names[name] == name}:
        pinned.pin(layout, new)
    try:
        yield names
    except KeepsightError:
        if new:
            pinned.pin(layout, without=list(new))
        raise


def _use(layout: Layout, choice: Choice) -> str:
    from keepsight.commands import use  # a dry run does without it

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
