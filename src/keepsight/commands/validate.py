"""`keepsight validate`: cross-validation of the last finished run's method, on the features that it stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from tabulate import tabulate

from keepsight.artifacts.checkpoint import Checkpoint
from keepsight.artifacts.images import Blob
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.selected import Selected
from keepsight.artifacts.tagged import Tagged
from keepsight.commands import validate_tags
from keepsight.commands.export import ask_last_run
from keepsight.data import sampling, splitting
from keepsight.data.matching import shown
from keepsight.errors import KeepsightError, brief
from keepsight.learning.core import Core
from keepsight.learning.course import Examples, single_label
from keepsight.learning.description import able
from keepsight.learning.inputs import Classes, Images
from keepsight.learning.method import Method, cosines
from keepsight.learning.own_code import OwnCode
from keepsight.metrics.arrays import Array
from keepsight.metrics.intervals import wilson
from keepsight.pipeline.finished import Finished
from keepsight.scenarios.backbone import backbone_for
from keepsight.scenarios.class_incremental import inbox
from keepsight.scenarios.parts.overlap import Overlap
from keepsight.scenarios.parts.reading import Reader


@dataclass(frozen=True)
class _Pool:
    """A run's training images and its scored ones together, and its method before any task."""

    start: Core
    images: Images
    groups: Array
    classes: Classes

    def examples(self, chosen: Array) -> Examples:
        return Examples(self.images[torch.from_numpy(np.flatnonzero(chosen))], torch.empty(0), torch.empty(0))


def validate(layout: Layout, folds: int) -> dict[str, Any]:
    """Every training and scored image is answered once, by a model that was taught the other folds in one task."""
    return ask_last_run(layout, lambda finished: _validate(layout, finished, folds))


@torch.no_grad()
def _validate(layout: Layout, finished: Finished, folds: int) -> dict[str, Any]:
    stamp, files = finished.stamp, finished.files
    is_tagger = files.trained[0].takes_all
    if not (is_tagger or stamp.scenario == "class_incremental"):
        advice = " Choose that with `keepsight use --tagging own`." if stamp.scenario == "multi_label" else ""
        raise KeepsightError(f"Cross-validation serves runs with one label an image, and taggers.{advice}")
    with OwnCode(layout.root / "src").active():
        found = (_of_tags if is_tagger else _of_classes)(layout, finished, folds)
    return {"method": stamp.method, "folds": folds} | found


def _pool(layout: Layout, finished: Finished, train: Selected, test: Selected) -> _Pool:
    stamp, files = finished.stamp, finished.files
    backbone = backbone_for(
        stamp.scenario, finished.bundle.backbone, stamp.image_size, stamp.precision, stamp.preparation
    )
    # The methods that can be cross-validated leave their backbone alone, so all folds share one.
    start = Core(Checkpoint.load(files.model), lambda: backbone).untaught()
    _require_quick(layout, start, stamp.scenario)
    training, scoring = Reader(files.datasets, "training", backbone), Reader(files.datasets, "scored", backbone)
    related = Overlap(files)
    groups = np.concatenate([related.of(train), related.of(test)])
    images = _pooled(training.images_of(train), scoring.images_of(test))
    return _Pool(start, images, groups, training.classes(files.trained))


def _too_few(groups: Array) -> KeepsightError:
    return KeepsightError(
        f"The {len(groups)} images are only {len(np.unique(groups))} group(s), which is too few to cross-validate. "
        + splitting.TOO_FEW_ADVICE
    )


def _of_tags(layout: Layout, finished: Finished, folds: int) -> dict[str, Any]:
    stamp, files = finished.stamp, finished.files
    train = Tagged.of(files.datasets, "training", files.trained).checked()
    test = Tagged.of(files.datasets, "scored", files.plan.tasks).checked()
    pool, table = _pool(layout, finished, train.images, test.images), np.concatenate([train.marks, test.marks])
    if (count := len(np.unique(pool.groups))) < 2:
        raise _too_few(pool.groups)
    seeds = stamp.sample_seed, stamp.seed
    ours, theirs = validate_tags.answers(pool.start, pool.classes, table, pool.groups, pool.examples, folds, seeds)
    found = validate_tags.figures(ours, table, pool.groups)
    found["frozen_f1"] = validate_tags.figures(theirs, table, pool.groups)["f1"] if files.backbone.has_text else None
    found["classes"] = []
    for place, name in enumerate(pool.classes.names):
        figures = validate_tags.figures(ours[:, [place]], table[:, [place]], pool.groups)
        found["classes"].append({"name": name, "id": files.own_ids[place], **figures})
    return found | ({"groups": count} if count < len(table) else {})


def _of_classes(layout: Layout, finished: Finished, folds: int) -> dict[str, Any]:
    stamp, files = finished.stamp, finished.files
    train, test = files.training_images(), files.scored_images()
    pool, labels = _pool(layout, finished, train, test), np.concatenate([train.labels, test.labels])
    backbone, classes, groups = pool.start.backbone(), pool.classes, pool.groups
    fold_of = sampling.folds(labels, groups.tolist(), folds, stamp.sample_seed)
    if splitting.too_few(labels, groups, fold_of >= 0):
        raise _too_few(groups)
    assert isinstance(pool.start.settings, Method)
    answers, template = np.full(len(labels), -1), pool.start.settings.prompt_template
    photos = inbox.unrelated(files.datasets, files.trained)
    unlabelled = Reader(files.datasets, "training", backbone).images_of(photos) if photos else None
    for fold in np.unique(fold_of[fold_of >= 0]):
        course = single_label(classes, [len(classes)], "add", labels, fold_of != fold, pool.examples, unlabelled)
        method = pool.start.learn(course, stamp.seed).method
        assert isinstance(method, Method)
        scores = method.score(pool.examples(fold_of == fold).images, classes.worded(template))
        answers[fold_of == fold] = scores.argmax(1).cpu().numpy()
    scored, names = fold_of >= 0, np.array([name.casefold() for name in classes.names])
    right = names[answers] == names[labels]
    found: dict[str, Any] = {"frozen_accuracy": None} | ({"unlabelled": len(photos)} if photos else {})
    if backbone.info.has_text:
        texts = Reader(files.datasets, "scored", backbone).reference(files.plan.tasks, template).frozen
        frozen = cosines(pool.images.frozen, texts).argmax(1).cpu().numpy()
        found["frozen_accuracy"] = float(100 * (names[frozen] == names[labels])[scored].mean())
    by_class = []
    for label, name in enumerate(classes.names):
        if (own := scored & (labels == label)).any():
            by_class.append({"name": name, "id": files.own_ids[label], **_figures(right[own], groups[own])})
    found |= _figures(right[scored], groups[scored]) | {"classes": by_class}
    unscored = np.setdiff1d(labels, labels[scored])
    if len(unscored) and len(np.unique(groups)) < len(groups):
        found["unscored"] = [classes.names[label] for label in unscored]
    return found


def described(found: dict[str, Any]) -> str:
    table = validate_tags.described(found) if "f1" in found else _table(found)
    lines = [f"{found['method']}, cross-validated in {found['folds']} folds\n", *table]
    if "groups" in found:
        lines.append(
            f"The images are {found['groups']} groups. A group lies in one fold, and counts once in an interval."
        )
    if "unscored" in found:
        lines.append(f"Not scored, with too few groups to hold one out: {brief(found['unscored'], 10)}.")
    return "\n".join(lines)


def _table(found: dict[str, Any]) -> list[str]:
    rows = [_row("all classes", found)]
    for figures in sorted(found["classes"], key=lambda figures: figures["accuracy"]):
        rows.append(_row(shown(figures["name"], figures["id"]), figures))
    frozen = [] if found["frozen_accuracy"] is None else [f"\nThe frozen model has {found['frozen_accuracy']:.1f}."]
    return [tabulate(rows, ["class", "images", "accuracy", "95% interval"], disable_numparse=True), *frozen]


def _row(title: str, figures: dict[str, Any]) -> list[object]:
    low, high = figures["interval"]
    return [title, figures["images"], f"{figures['accuracy']:.1f}", f"{low:.1f} to {high:.1f}"]


def _require_quick(layout: Layout, start: Core, scenario: str) -> None:
    method, name = start.settings, start.checkpoint.method
    would_see_all = method.starts_over and scenario == "class_incremental"  # also the images of the fold
    if "edit" not in method.supports or method.trains_image_tower() or would_see_all:
        others = brief(able(layout.root / "gin", scenario, ["edit"], start.backbone().info.has_text))
        raise KeepsightError(f"{name} cannot be cross-validated here. These can, with no gradient: {others}.")
    if method.views().views:
        raise KeepsightError(f"{name} needs views, which scored images lack. Bind 'view_count = 0'.")


def _pooled(first: Images, second: Images) -> Images:
    in_first = set(first.blobs)

    def read_inner(blobs: Sequence[Blob]) -> torch.Tensor:
        return torch.cat([(first if blob in in_first else second).read_inner([blob]) for blob in blobs])

    return Images([*first.blobs, *second.blobs], torch.cat([first.frozen, second.frozen]), read_inner)


def _figures(right: Array, groups: Array) -> dict[str, Any]:
    figures = {"images": len(right), "accuracy": float(100 * right.mean()), "interval": wilson(right, groups)}
    if (count := len(np.unique(groups))) < len(right):
        figures["groups"] = count
    return figures
