"""`keepsight evaluate`: score a model on labelled photos that it has not learned."""

import tempfile
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from keepsight.artifacts.identities import Identities
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.store import stored_names
from keepsight.commands.evaluation import scores, truth
from keepsight.commands.evaluation.bars import Bars
from keepsight.commands.evaluation.subject import Subject
from keepsight.commands.export import ask_last_run
from keepsight.commands.project.choice import Choice
from keepsight.commands.project.tools import find_project
from keepsight.data import corrections, ingest, lessons
from keepsight.data.readers.search import Options
from keepsight.errors import KeepsightError, brief


@dataclass(frozen=True)
class Request:
    path: Path
    model: Path | None = None  # an export, or else the project's last run
    against: Path | None = None
    trust_code: bool = False
    bars: Bars = field(default_factory=Bars)
    options: Options = field(default_factory=Options)  # how to read the path
    choices: ingest.Choices = field(default_factory=ingest.Choices)
    choice: Choice = field(default_factory=Choice)  # the user's word on its classes


def evaluate(request: Request) -> dict[str, Any]:
    if request.model:
        return _scored(Subject.of_export(request.model, request.trust_code), request)
    return ask_last_run(find_project(), lambda run: _scored(Subject.of_run(run), request))


def _scored(subject: Subject, request: Request) -> dict[str, Any]:
    request.bars.require_sensible(subject.is_tagger, request.against is not None)
    subjects = [subject]
    if request.against:
        subjects.append(Subject.of_export(request.against, request.trust_code))
        if subjects[1].is_tagger != subject.is_tagger:
            raise KeepsightError(f"Of {subject.title} and {request.against}, one gives tags and the other one label.")
    data, stored = _stored_datasets()
    with tempfile.TemporaryDirectory() as scratch:
        photos, others = _photos(request, Path(scratch), subject, data, stored)
        counted = truth.of(photos, subjects, list(stored.values()), request.choice)
        answers = scores.answers_of(subject, counted)
        found = scores.figures(counted, answers)
        if request.against:
            earlier = scores.answers_of(subjects[1], counted)
            found["against"] = {"model": str(request.against), **scores.compared(counted, answers, earlier)}
    found["left_out"] = counted.left_out | {"skipped": counted.left_out["skipped"] + others}
    found["notes"] = [*photos.notes, *counted.notes]
    found["notes"] += [f"Left out, since {reason}: {brief(files, 5)}." for reason, files in photos.left_out.items()]
    return found | {"missed": list(request.bars.missed(found))}


def _photos(
    request: Request, scratch: Path, subject: Subject, data: Path, stored: dict[str, Identities]
) -> tuple[ingest.Inspected, int]:
    """Whatever split they come with, and the number of those that a table drops or gives none of the classes."""
    kind: Any = "multi-label" if subject.is_tagger else "single-label"
    options = replace(request.options, pools=True, kind=request.options.kind or (kind if subject.is_tagger else None))

    def stored_photos() -> corrections.Stored:
        return corrections.Stored(data, list(stored), lambda name: stored[name].digests())

    lesson = lessons.read(request.path, scratch, options, subject.classes, stored_photos)
    if lesson.listing.kind != kind:
        raise KeepsightError(f"{request.path} reads as {lesson.listing.kind} data, and the model is for {kind} data.")
    if not lesson.listing.entries:
        raise KeepsightError(f"{request.path} gives no photo a class.")
    photos = ingest.inspect(lesson.listing, replace(request.choices, resplit=True))
    return photos, len(lesson.dropped) + len(lesson.strangers)


def _stored_datasets() -> tuple[Path, dict[str, Identities]]:
    """In a project, its data/ and the datasets there. Their thumbnails tell the near copies of a learned photo."""
    layout = Layout(Path())
    found = {}
    with suppress(KeepsightError):
        layout = find_project()
        found = {name: Identities.load(layout.data / name) for name in stored_names(layout.data)}
    return layout.data, {name: identities for name, identities in found.items() if identities}
