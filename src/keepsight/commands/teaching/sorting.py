"""What a lesson changes in a project: which of its photos are stored, on which side, and which labels are corrected."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from keepsight.artifacts.identities import Identities, unpacked
from keepsight.artifacts.images import BadImageError, original, pixel_digest
from keepsight.artifacts.store import SPLITS, Card
from keepsight.commands.project import appending
from keepsight.commands.project.choice import Choice
from keepsight.commands.teaching.state import State
from keepsight.data import groups
from keepsight.data.corrections import Photo
from keepsight.data.history import History, Moved
from keepsight.data.ingest import Choices, Inspected
from keepsight.data.lessons import Lesson
from keepsight.data.matching import KnownClass
from keepsight.data.readers.listing import Entry
from keepsight.data.sampling import HELD_OUT_SHARE, held_out_groups
from keepsight.data.spelling import spelling_key
from keepsight.data.tag_history import TagHistory
from keepsight.errors import KeepsightError, brief
from keepsight.metrics.arrays import Array
from keepsight.report.text import counted

MOST_NAMED = 20  # classes in a line, and half as many photos


@dataclass
class Changes:
    choice: Choice  # with the user's word on the lesson's classes
    rows: dict[str, Array] = field(default_factory=dict)  # of the photos to store, by split
    how: str = ""  # the split, in words
    corrections: dict[Photo, str | None] = field(default_factory=dict)
    strangers: list[Entry] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)  # for the user

    def __bool__(self) -> bool:
        return bool(self.rows or self.corrections or self.strangers)


def of_labelled(
    state: State, name: str, lesson: Lesson, photos: Inspected, choice: Choice, choices: Choices
) -> Changes:
    """`name` is the one that the photos would be stored under."""
    history, choice = _matched(state, name, lesson, photos, choice)
    task, changes = history.tasks[-1], Changes(choice)
    fresh, _ = history.arrivals()
    history.require_settled([label for label, count in fresh.items() if count])

    moved = _moved(history, lesson, choice.moved, changes.lines)
    brings = [label for label, known in task.routes.items() if known in task.brought]
    pixels = unpacked(photos.grouped.identities.pixels)
    is_known = np.array([digest in state.splits for digest in pixels])
    if isinstance(history, TagHistory):
        is_wanted = (photos.marks()[:, [label for label, tag in task.routes.items() if tag]] >= 0).any(1)
        is_of_new = np.full(len(pixels), bool(brings))  # a new tag is also tested on photos that lack it
        completed = history.completions()
        if completed:
            changes.lines.append(f"Further tags are checked on {counted(len(completed), 'known photo')}.")
        needed = {photo.pixels for photo in completed} if brings else set()
        to_correct = moved if brings else [*completed, *moved]
    else:
        is_wanted = np.array([task.routes[image.label] is not None for image in photos.images])
        is_of_new = np.isin([image.label for image in photos.images], brings)
        needed = {photo.pixels for photo in moved} & {pixels[row] for row in np.flatnonzero(is_of_new)}
        to_correct = moved
    changes.corrections = {Photo(one.dataset, one.source, one.pixels): one.correction for one in to_correct}

    sides, changes.how = _sides(state, photos, is_wanted & ~is_known, is_of_new, choices, changes.lines)
    for row, digest in enumerate(pixels):
        if digest in needed:
            sides[row] = state.splits[digest]
    changes.rows = {split: np.flatnonzero(sides == split) for split in SPLITS if split in sides}
    changes.lines[:0] = _about_classes(history, photos, sides)
    if changes.rows and isinstance(history, TagHistory):
        changes.lines += appending.about_checked(history, Card(photos.names, [], {}, "", photos.listing.kind))
    touched = {photo.pixels for photo in changes.corrections} | needed
    if count := sum(digest in state.splits and digest not in touched for digest in pixels):
        changes.lines.append(f"Known already, and left as they are: {counted(count, 'photo')}.")
    if count := int((~is_wanted & ~is_known).sum()):
        changes.lines.append(f"Not learned, since their classes are skipped: {counted(count, 'photo')}.")
    return changes


def take_out(state: State, lesson: Lesson, changes: Changes) -> None:
    """Add the lesson's new strangers, and the corrections that drop those of its photos that have no class now."""
    is_gone: dict[str, bool] = {}
    for edit in state.params.edits:
        is_gone |= {digest: label is None for digest, (_, _, label) in zip(edit.pixels, edit.correct, strict=False)}
    found = []
    for place, entry in enumerate([*lesson.strangers, *lesson.dropped]):
        try:
            pixels = pixel_digest(original(entry.blob.read()))
        except BadImageError as error:
            raise KeepsightError(f"{entry.source} cannot be read: {error}.") from error
        if (photo := state.stored().with_pixels(pixels)) and not is_gone.get(pixels.hex()):
            found.append(photo)
        if place < len(lesson.strangers) and pixels not in state.strangers:
            changes.strangers.append(entry)
    if found:
        changes.corrections |= dict.fromkeys(found)
        changes.lines.append(f"Taken out: {brief((photo.source for photo in found), MOST_NAMED // 2)}.")


def _matched(state: State, name: str, lesson: Lesson, photos: Inspected, choice: Choice) -> tuple[History, Choice]:
    """Someone who made a new class with the known ones in view is not asked whether it is one of those."""

    def history_for(choice: Choice) -> History:
        matches = appending.chosen_matches(choice, {name: photos.labels})
        return state.history_with(name, photos, list(matches.values()))

    history, declared = history_for(choice), set(map(spelling_key, lesson.declared))
    doubted = [photos.labels[label] for label, verdict in history.tasks[-1].open.items() if verdict.kind == "doubtful"]
    if new := [label for label in doubted if spelling_key(label) in declared]:
        choice = replace(choice, new_classes=[*choice.new_classes, *new])
        history = history_for(choice)
    return history, choice


def _moved(history: History, lesson: Lesson, decision: str | None, lines: list[str]) -> list[Moved]:
    """The known photos that get another label."""
    (_, differing), (_, moved) = history.arrivals(insists=True), history.arrivals()
    if decision == "keep":
        lines += [f"Keep their label, as --moved asks: {_listed(differing)}."] if differing else []
        return []
    if decision == "relabel" or lesson.is_by_hand:
        moved = differing
    if moved:
        lines.append(f"Corrected, {counted(len(moved), 'photo')}: {_listed(moved)}.")
    taken = {photo.pixels for photo in moved}
    if outdated := [photo for photo in differing if photo.pixels not in taken]:
        lines.append(
            f"Not changed back, since they were corrected after they came: {_listed(outdated)}. "
            "`--moved relabel` takes these labels too."
        )
    return moved


def _listed(moved: Sequence[Moved]) -> str:
    return brief((f"{photo.source} from {photo.has} to {photo.comes_as}" for photo in moved), MOST_NAMED // 2)


def _sides(
    state: State, photos: Inspected, is_fresh: Array, is_of_new: Array, choices: Choices, lines: list[str]
) -> tuple[Array, str]:
    """Each photo's split, or an empty text if it is not stored, and how that was decided."""
    found = photos.grouped.identities
    with_learned, with_held = _relatives(state.identities, found)
    sides = np.array([image.entry.split or "" for image in photos.images], dtype="U5")
    if not choices.resplit and np.isin(sides, ("val", "test")).any():
        how = "its own split"
        if "test" not in sides:
            sides[sides == "val"] = "test"
    else:
        how = f"split {1 - HELD_OUT_SHARE:.0%} / {HELD_OUT_SHARE:.0%} within each new class with seed {choices.seed}"
        is_learned = with_learned | np.isin(found.groups, found.groups[is_fresh & ~is_of_new])
        free = np.flatnonzero(is_fresh & ~is_learned & ~with_held)
        sides[:] = "train"
        if len(free):
            labels = np.array([photos.images[row].label for row in free])
            sides[free[held_out_groups(labels, found.groups[free].tolist(), choices.seed)]] = "test"
    would_leak = is_fresh & np.where(sides == "train", with_held, with_learned)
    if would_leak.any():
        listed = brief(np.array(photos.sources)[would_leak], MOST_NAMED // 2)
        lines.append(
            f"Left out, since they belong with earlier photos on the other side of the split: {listed}. "
            "If they are unrelated, say --no-groups."
        )
    sides[~is_fresh | would_leak] = ""
    return sides, how


def _relatives(earlier: Sequence[Identities], found: Identities) -> tuple[Array, Array]:
    """Masks of the photos whose group has a relative among the earlier training photos, and among the others."""
    is_trained = np.concatenate([np.isin(np.arange(len(dataset)), dataset.rows("train")) for dataset in earlier])
    ours, theirs = groups.links([*earlier, found]).T
    related, theirs = found.groups[ours[ours >= len(is_trained)] - len(is_trained)], theirs[ours >= len(is_trained)]
    return np.isin(found.groups, related[is_trained[theirs]]), np.isin(found.groups, related[~is_trained[theirs]])


def _about_classes(history: History, photos: Inspected, sides: Array) -> Iterator[str]:
    task = history.tasks[-1]
    learned, held = Counter[KnownClass](), Counter[KnownClass]()
    for image, side in zip(photos.images, sides, strict=True):
        if side:
            shown = [known for label in image.shown if (known := task.routes[label])]
            (learned if side == "train" else held).update(dict.fromkeys(shown, 1))

    def listed(classes: Sequence[KnownClass]) -> str:
        tests = {known: f" and {held[known]} to test on" if held[known] else "" for known in classes}
        return brief((f"{known} ({learned[known]} to learn{tests[known]})" for known in classes), MOST_NAMED)

    if task.brought:
        yield f"New {'tags' if isinstance(history, TagHistory) else 'classes'}: {listed(task.brought)}."
    if more := [known for known in history.classes if known not in task.brought and learned[known] + held[known]]:
        yield f"More photos: {listed(more)}."
    if untagged := sum(bool(side) and not image.shown for image, side in zip(photos.images, sides, strict=True)):
        yield f"With no tag: {counted(untagged, 'photo')}."
