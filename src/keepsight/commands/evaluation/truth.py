"""The photos that count in a score, with their labels as a model's classes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields

import numpy as np

from keepsight.artifacts import marks
from keepsight.artifacts.identities import Identities, unpacked
from keepsight.artifacts.images import Blob
from keepsight.commands.evaluation.subject import Subject
from keepsight.commands.project import appending
from keepsight.commands.project.choice import Choice
from keepsight.data import groups, matching
from keepsight.data.ingest import Inspected
from keepsight.data.matching import KnownClass
from keepsight.errors import KeepsightError, brief
from keepsight.metrics.arrays import Array


@dataclass(frozen=True)
class Truth:
    """Each list and array but `classes` has a row for each photo."""

    classes: list[KnownClass]  # the model's, and then those that only the photos have
    labels: Array  # each photo's class [N], or its marks [N, C]
    blobs: list[Blob]
    sources: list[str]
    groups: Array
    left_out: dict[str, int]  # photos, by the reason
    notes: list[str]


def of(photos: Inspected, subjects: Sequence[Subject], stored: Sequence[Identities], choice: Choice) -> Truth:
    """The labels go by the classes of the first model. `stored` are datasets that may hold the learned photos."""
    classes, routes, notes = _routes(photos, subjects[0].classes, choice)
    if subjects[0].is_tagger:
        labels = marks.routed(photos.marks(), routes.items(), len(classes))
        is_skipped = ~marks.is_checked(labels).any(1)
    else:
        labels = np.array([routes.get(image.label, -1) for image in photos.images])
        is_skipped = labels < 0
    found, learned = photos.grouped.identities, set().union(*(subject.learned for subject in subjects))
    is_learned = np.array([digest in learned for digest in unpacked(found.pixels)])
    is_related, are_all_compared = _related(found, is_learned, learned, stored)
    left_out = {
        "learned": int(is_learned.sum()),
        "related": int((is_related & ~is_learned).sum()),
        "skipped": int((is_skipped & ~is_related).sum()),
        "unlabelled": len(photos.unlabelled),
    }
    if not len(rows := np.flatnonzero(~is_related & ~is_skipped)):
        raise KeepsightError(
            f"No photo is left to score. Of these {len(labels)}, the model has learned {left_out['learned']}, "
            f"{left_out['related']} are copies or relatives of learned ones, and {left_out['skipped']} are skipped."
        )
    for subject in subjects:
        if not subject.lists_all_learned:
            notes.append(f"Warning: {subject.title} does not list the photos that it learned, so they may be scored.")
    if not are_all_compared:
        notes.append("A resized copy of a learned photo is recognised only in the project that has that photo.")
    images = [photos.images[row] for row in rows]
    blobs, sources = [image.entry.blob for image in images], [image.entry.source for image in images]
    return Truth(classes, labels[rows], blobs, sources, found.groups[rows], left_out, notes)


def _routes(
    photos: Inspected, known: Sequence[KnownClass], choice: Choice
) -> tuple[list[KnownClass], dict[int, int], list[str]]:
    """All classes, the place among them of each label that is not skipped, and a note on those that the model lacks."""
    matches = {match.id: match for match in appending.chosen_matches(choice, {"photos": photos.labels}).values()}
    by_name = matching.are_positions(photos.labels, photos.names)
    classes, routes, strangers, index = list(known), {}, [], matching.Index(known)
    for label, (class_id, name) in enumerate(zip(photos.labels, photos.names, strict=True)):
        verdict = matching.verdict(name if by_name else class_id, name, index.near(class_id, name), [])
        match = matches.get(class_id)
        if match and match.skip:
            continue
        if match and match.same_as:
            routes[label] = matching.required(match.same_as, known).label
        elif verdict.kind == "same":
            routes[label] = verdict.classes[0].label
        else:
            routes[label] = len(classes)
            classes.append(KnownClass(name if by_name else class_id, name, len(classes)))
            strangers.append(class_id + (f" (perhaps {verdict.classes[0].id})" if verdict.classes else ""))
    advice = "Say `--same-class ID=CLASS` for one that it knows by another id"
    if strangers and len(strangers) == len(routes):
        raise KeepsightError(f"The model knows none of {brief(strangers, 10)}. It has {brief(known, 10)}. {advice}.")
    note = (
        f"Warning: the model does not know {brief(strangers, 10)}, which count as mistakes. "
        f"{advice}, or `--skip-class ID`."
    )
    return classes, routes, [note] if strangers else []


def _related(
    found: Identities, is_learned: Array, learned: Collection[bytes], stored: Sequence[Identities]
) -> tuple[Array, bool]:
    """A mask of the photos in one group with a learned one, and whether all learned ones could be compared with."""
    related, earlier = [found.groups[is_learned]], []
    for dataset in stored:
        if len(rows := np.flatnonzero([digest in learned for digest in unpacked(dataset.pixels)])):
            earlier.append(groups.arranged(dataset, {"train": rows}))
    if earlier:
        arrays = [np.concatenate([getattr(one, field.name) for one in earlier]) for field in fields(Identities)[1:]]
        count = len(arrays[0])
        related.append(found.groups[groups.links([Identities({"train": count}, *arrays), found])[:, 0] - count])
    compared = {digest for dataset in earlier for digest in unpacked(dataset.pixels)}
    return np.isin(found.groups, np.concatenate(related)), len(compared) == len(learned)
