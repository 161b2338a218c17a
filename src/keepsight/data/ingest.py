"""From a listing to a stored dataset: settle the classes, check every image, and settle the split."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from keepsight.artifacts import store
from keepsight.artifacts.identities import Identities
from keepsight.artifacts.images import BadImageError, Blob, flattened, original
from keepsight.artifacts.marks import ABSENT, PRESENT, UNSURE
from keepsight.data import group_notes, groups, head_start, limits, name_files, naming, splitting, tag_notes
from keepsight.data.readers.listing import Entry, Listing, natural, read_lines
from keepsight.data.sampling import HELD_OUT_SHARE
from keepsight.data.thumbnails import Glance, glance
from keepsight.distributed.parallel import run_jobs, threaded
from keepsight.errors import KeepsightError, brief
from keepsight.metrics.arrays import Array
from keepsight.pictures.pages import is_plain

_IMAGES_PER_JOB = 1000


@dataclass(frozen=True)
class Choices:
    """What the user or the catalogue says about a dataset, beyond its files."""

    names_file: Path | None = None
    templates_file: Path | None = None
    resplit: bool = False
    skip_broken: bool = False
    seed: int = 0
    known_names: Mapping[str, str] = field(default_factory=dict)  # by label, if the source has no names
    known_templates: Sequence[str] = ()  # if the source has none
    earlier: Identities | None = None  # of the dataset that this one replaces, whose images keep their side
    no_groups: bool = False  # True joins only images with equal pixels
    # True stores tags as the papers' protocols have them: only images with a tag, and any other tag as absent.
    tagged_only: bool = False
    no_classes: bool = False  # True takes all images as plain photos, and holds none out
    is_run_next: bool = False  # True if this process goes on to shard them with `preparation: whole`


@dataclass(frozen=True)
class Findings:
    card: store.Card
    notes: list[str]
    left_out: dict[str, list[str]] = field(default_factory=dict)  # files, by the reason
    split: str = ""  # where it came from, in words
    read_from: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Image:
    entry: Entry
    label: int
    glance: Glance
    shown: tuple[int, ...]  # the labels that are present
    unchecked: tuple[int, ...]


@dataclass(frozen=True)
class Inspected:
    """A dataset whose classes are settled and whose images decode. It has no split yet."""

    listing: Listing
    labels: list[str]  # the user's own ids, in label order
    names: list[str]
    templates: list[str]
    images: list[Image]
    grouped: groups.Grouped
    unlabelled: list[Entry]
    notes: list[str]
    left_out: dict[str, list[str]]

    @property
    def sources(self) -> list[str]:
        return [image.entry.source for image in self.images]

    def marks(self) -> Array:
        """-> [images, labels]. With one label an image, the other classes are absent from it."""
        table = np.full((len(self.images), len(self.labels)), ABSENT, np.int8)
        for row, image in zip(table, self.images, strict=True):
            row[list(image.shown)], row[list(image.unchecked)] = PRESENT, UNSURE
        return table


def ingest(listing: Listing, choices: Choices, out: Path | None) -> Findings:
    """Store the dataset in `out`, or only check it. Nothing is written before all checks have passed."""
    return split_and_store(inspect(listing, choices), choices, out)


def inspect(listing: Listing, choices: Choices) -> Inspected:
    if choices.tagged_only:
        listing = replace(listing, entries=[replace(one, reviewed=False, unchecked=()) for one in listing.entries])
    listing, unlabelled = _parted(listing)
    labels = _labels(listing)
    limits.check_class_count(len(labels))
    names = _names(listing, labels, choices)
    limits.check_class_names(names)
    classifies = listing.kind not in store.TEXT_KINDS
    templates = _templates(listing, choices) if classifies else []
    notes = list(listing.notes)
    if naming.are_ids(names) and classifies:
        notes.append(
            f"Warning: the class names are only ids, so prompts such as '{templates[0].replace('{}', names[0])}' are "
            "meaningless unless the images show them. Give names with --names FILE, in lines of `id name`."
        )
    if not choices.resplit and len({entry.split is None for entry in listing.entries}) > 1:
        raise KeepsightError("Some images have a split and some have none. Give all of them one, or use --resplit.")

    left_out = dict(listing.left_out)
    images = _decodable(listing.entries, labels, choices, left_out)
    unlabelled = _readable(unlabelled, left_out)
    sources, own_labels = [image.entry.source for image in images], np.array([image.label for image in images])
    named = [image.entry.group for image in images]
    grouped = groups.find([image.glance for image in images], own_labels, named, not choices.no_groups)
    notes += group_notes.likeness(grouped)
    if classifies:
        notes += group_notes.two_labels(grouped, sources, [image.shown for image in images])
    return Inspected(listing, labels, names, templates, images, grouped, unlabelled, notes, left_out)


def split_and_store(found: Inspected, choices: Choices, out: Path | None) -> Findings:
    listing, names, images, grouped, notes = found.listing, found.names, found.images, found.grouped, list(found.notes)
    if len(names) == 1 and listing.kind == "single-label" and not choices.no_classes:
        notes.append(f"There is one class, {names[0]}, so it serves only for `keepsight use --append`.")
    if unlabelled := found.unlabelled:
        listed = brief((entry.source for entry in unlabelled), 10)
        notes.append(f"{len(unlabelled)} image(s) are stored as unlabelled, and neither learned nor scored: {listed}.")
        notes += tag_notes.empty_cells(sum(entry.reviewed for entry in unlabelled))
    rows, how, too_few = _splits(images, grouped.identities, choices)
    card = write(found, rows, how, out)
    notes += group_notes.overlaps(grouped, found.sources, rows)
    for split, per_class in card.counts.items():
        if absent := [name for name, count in zip(names, per_class, strict=True) if not count]:
            notes.append(f"No {split} image of: {brief(absent, 10)}.")
    if "test" not in rows and not choices.no_classes:
        reason = "No class has two different images, so none is left for testing."
        if too_few:
            count = len(np.unique(grouped.identities.groups))
            reason = f"The {len(images)} images are only {count} group(s), which is too few to test on. "
            reason += splitting.TOO_FEW_ADVICE
        notes.append(f"{reason} It can only be appended.")
    if "train" not in rows and listing.kind not in store.TEXT_KINDS:
        notes.append("There are no training images, so it serves upstream only. --resplit would make some.")
    notes += tag_notes.of_card(card)
    if how.startswith("its own"):
        if listing.split_from:
            how += f", from {listing.split_from}"
    else:
        how += ", as --resplit asks" if choices.resplit else ", since the files give no test images"
    return Findings(card, notes, found.left_out, how, listing.read_from)


def write(found: Inspected, rows: Mapping[str, Array], how: str, out: Path | None) -> store.Card:
    """With these rows of the images in each split. `how` says in words how they were chosen."""
    listing, labels, names = found.listing, found.labels, found.names
    splits = {split: [found.images[row] for row in members] for split, members in rows.items()}
    counts, untagged, unchecked = {}, {}, {}
    for split, members in splits.items():
        counts[split] = _per_class([image.shown for image in members], len(labels))
        if count := sum(not image.shown for image in members):
            untagged[split] = count
        if any(image.unchecked for image in members):
            unchecked[split] = _per_class([image.unchecked for image in members], len(labels))
    sizes = {split: len(members) for split, members in splits.items()}
    has_ocr = any(image.entry.ocr for image in found.images)
    origin = f"{listing.layout}, {how}"
    card = store.Card(names, found.templates, counts, origin, listing.kind, sizes, has_ocr, untagged, unchecked)
    if out:
        out.mkdir(parents=True, exist_ok=True)
        for split, members in splits.items():
            store.write_split(out, split, (_row(image, listing.kind) for image in members))
        if found.unlabelled:
            store.write_split(out, store.UNLABELLED, map(_unlabelled_row, found.unlabelled))
        card.save(out)
        groups.arranged(found.grouped.identities, rows).save(out)
        if labels != names and listing.kind not in store.TEXT_KINDS:
            store.write_own_ids(out, labels)
    return card


def _per_class(labels: list[tuple[int, ...]], classes: int) -> list[int]:
    counts = Counter(label for own in labels for label in own)
    return [counts[label] for label in range(classes)]


def _row(image: Image, kind: store.Kind) -> store.NewSample:
    texts = [(*text, *image.entry.ocr) for text in image.entry.texts]
    target = image.shown if kind == "multi-label" else texts or None
    return store.NewSample(image.entry.blob, image.label, image.entry.source, target, list(image.unchecked) or None)


def _unlabelled_row(entry: Entry) -> store.NewSample:
    """An empty list marks the images that would have no tag if the labels were tags."""
    return store.NewSample(entry.blob, store.NO_LABEL, entry.source, [] if entry.reviewed else None)


def _spelt(entry: Entry) -> tuple[str, ...]:
    return (entry.label,) if entry.label else entry.labels


def _parted(listing: Listing) -> tuple[Listing, list[Entry]]:
    """The listing of the images that have a class or topic or are known to have no tag, and each of the others once."""
    labelled, bare = [], {}
    for entry in listing.entries:
        if _spelt(entry) or listing.is_negative(entry):
            labelled.append(entry)
        else:
            bare[entry.blob] = entry
    for entry in labelled:
        bare.pop(entry.blob, None)
    return replace(listing, entries=labelled), list(bare.values())


def _readable(unlabelled: list[Entry], left_out: dict[str, list[str]]) -> list[Entry]:
    """A broken image that has no label stops nothing."""
    readable = []
    for entry, result in zip(unlabelled, _inspected(unlabelled), strict=True):
        if isinstance(result, Glance):
            readable.append(entry)
        else:
            left_out.setdefault("they are broken", []).append(f"{entry.source}: {result}")
    return readable


def _labels(listing: Listing) -> list[str]:
    """The classes in label order. Spellings that differ only in case are one class, under the commonest."""
    spellings: dict[str, str] = {}
    counts = Counter(label for entry in listing.entries for label in _spelt(entry))
    counts.update(dict.fromkeys(listing.checked_tags, 0))
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        spellings.setdefault(label.casefold(), label)
    if listing.kind == "multi-label" and not (spellings or listing.order):
        raise KeepsightError("No image has a tag. To say which tags they lack, give each tag a column of zeros.")
    if listing.kind != "multi-label" and not spellings:  # one class can be appended
        needed = "one topic" if listing.kind in store.TEXT_KINDS else "two classes"
        raise KeepsightError(f"A dataset needs at least {needed}, and this one has none.")
    if listing.order:
        if strangers := sorted(spellings.keys() - {label.casefold() for label in listing.order}):
            raise KeepsightError(f"The dataset's list of classes lacks: {brief(strangers)}.")
        return listing.order
    numeric = all(label.isdecimal() for label in spellings)
    return sorted(spellings.values(), key=natural if numeric else str)  # otherwise as torchvision's ImageFolder


def _names(listing: Listing, labels: list[str], choices: Choices) -> list[str]:
    if choices.names_file:
        names = name_files.read_names(choices.names_file, labels)
    else:
        given = listing.names or choices.known_names
        names = [given.get(label, name) for label, name in zip(labels, naming.readable(labels), strict=True)]
    if twice := naming.duplicates(names):
        sharing = [label for label, name in zip(labels, names, strict=True) if name.casefold() in twice]
        advice = f"Make them differ in {choices.names_file.name}" if choices.names_file else "Give others with --names"
        raise KeepsightError(f"Several classes have the name {brief(twice)}: {brief(sharing)}. {advice}.")
    if garbled := [name for name in names if "\ufffd" in name]:
        raise KeepsightError(
            f"The names of these classes are not UTF-8, and would be stored garbled: {brief(garbled, 5)}. "
            "Rename their folders, give --names, or add the zip file that they came from with --zip-encoding."
        )
    return names


def _templates(listing: Listing, choices: Choices) -> list[str]:
    if path := choices.templates_file:
        return naming.checked_templates(read_lines(path), path.name)
    templates = listing.templates or choices.known_templates or naming.DEFAULT_TEMPLATES
    return naming.checked_templates(templates, "the dataset")


def _decodable(
    entries: list[Entry], labels: list[str], choices: Choices, left_out: dict[str, list[str]]
) -> list[Image]:
    """The images that decode, by class and then in the listing's order."""
    number = {label.casefold(): place for place, label in enumerate(labels)}
    results, skip_broken = _inspected(entries, choices.is_run_next), choices.skip_broken or choices.no_classes
    classes = [tuple(sorted({number[label.casefold()] for label in _spelt(entry)})) for entry in entries]
    frequency = Counter(label for shown in classes for label in shown)
    images, broken = [], []
    for entry, shown, result in zip(entries, classes, results, strict=True):
        if isinstance(result, Glance):
            # Splits and samples go by an image's rarest class, so that they keep images of every class.
            rarest = min(shown, key=frequency.__getitem__, default=len(labels))
            unchecked = {number[label.casefold()] for label in entry.unchecked if label.casefold() in number}
            images.append(Image(entry, rarest, result, shown, tuple(sorted(unchecked.difference(shown)))))
        else:
            broken.append(f"{entry.source}: {result}")
    if broken and not (skip_broken and images):
        advice = "Mend them" if skip_broken else "Mend them, or drop them with --skip-broken"
        raise KeepsightError("\n  ".join([f"{len(broken)} image(s) cannot be read. {advice}:", *broken]))
    if broken:
        left_out["they are broken"] = broken
    return sorted(images, key=lambda image: image.label)


def _inspected(entries: list[Entry], is_run_next: bool = False) -> list[Glance | str]:
    blobs = [entry.blob for entry in entries]
    jobs = [blobs[start : start + _IMAGES_PER_JOB] for start in range(0, len(blobs), _IMAGES_PER_JOB)]
    inspect_job = partial(_inspect, is_run_next and len(jobs) == 1)  # what a worker process kept would be lost
    return [result for job in run_jobs(inspect_job, jobs, "check images") for result in job] if jobs else []


def _inspect(is_run_next: bool, blobs: list[Blob]) -> list[Glance | str]:
    return list(threaded(partial(_glance_or_fault, is_run_next), blobs))


def _glance_or_fault(is_run_next: bool, blob: Blob) -> Glance | str:
    try:
        image = original(data := blob.read())
        if not is_plain(image):
            flattened(image)  # it refuses what cannot be made RGB
        if is_run_next:
            head_start.keep(data, image)
        return glance(image)
    except BadImageError as error:
        return str(error)
    except OSError as error:
        return str(error.strerror)


def _splits(images: list[Image], found: Identities, choices: Choices) -> tuple[dict[str, Array], str, bool]:
    """The images' rows by split, how that split came about, and whether there were too few groups to test on."""
    sides, too_few = np.array([image.entry.split or "" for image in images], dtype="U5"), False
    if choices.no_classes:
        how = "none held out"
    elif choices.resplit or not np.isin(sides, ("val", "test")).any():
        labels = np.array([image.label for image in images])
        in_test, too_few = splitting.draw(found, labels, choices.seed, choices.earlier)
        sides = np.where(in_test, "test", "train")
        how = f"split {1 - HELD_OUT_SHARE:.0%} / {HELD_OUT_SHARE:.0%} within each class with seed {choices.seed}"
    elif "test" not in sides:
        sides[sides == "val"] = "test"
        how = "its own split, with val serving as test"
    else:
        how = "its own split"
    return {split: np.flatnonzero(sides == split) for split in store.SPLITS if split in sides}, how, too_few
