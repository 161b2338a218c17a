"""A model that goes on learning, as an export."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from keepsight import __version__
from keepsight.artifacts import bundle, identities, novelty
from keepsight.artifacts.bundle import About, Bundle
from keepsight.artifacts.export_digests import CARD_FILE
from keepsight.artifacts.record import WITHOUT_CLASS, StoredRecord, without_class
from keepsight.artifacts.storage import digest, write_bytes, write_text
from keepsight.data.sampling import leaders
from keepsight.errors import KeepsightError, brief
from keepsight.features.store import Encoded
from keepsight.home import HOME
from keepsight.inference import code
from keepsight.inference.frozen_model import LOCAL, FrozenModel
from keepsight.inference.living_classifier import LivingClassifier
from keepsight.inference.living_tagger import LivingTagger
from keepsight.learning.core import Core
from keepsight.learning.record import KnownClass, Photo, Record, stacked_features, stacked_views
from keepsight.learning.tagging import Demand
from keepsight.metrics.arrays import Array
from keepsight.report import markup
from keepsight.report.thresholds import thresholds_section

Living = TypeVar("Living", LivingClassifier, LivingTagger)
_OPENERS = {"class_incremental": "Classifier.load", "multi_label": "Tagger.load", "generation": "load"}


def save(model: Living, settings: dict[str, Any], source: Path | None, out: Path) -> None:
    """`source` is where the modules of a user's own method lie."""
    backbone, record, checkpoint = model.frozen.untouched, model.record, model.core.checkpoint
    out.mkdir()
    for file in code.own_files(checkpoint, source) if source else ():
        assert source
        if digest(source / file) not in checkpoint.code.values():
            raise KeepsightError(f"{source / file} has changed since this model learned with it. Call `fit` again.")
        write_bytes(out / bundle.CODE / file, (source / file).read_bytes())
    backbone.weights.save(out / bundle.BACKBONE)
    model.core.save(out / bundle.CHECKPOINT)
    novelty.save(out / bundle.NOVELTY, model.novelty if isinstance(model, LivingClassifier) else None)
    stored = _stored(record, settings, with_features="edit" in model.settings.supports)
    stored.save(out / bundle.RECORD)
    tasks: list[list[str]] = [[] for _ in range(record.tasks)]
    templates = [list(record.classes[0].templates)] * record.tasks
    for known in record.classes:
        tasks[known.task].append(known.name)
        templates[known.task] = list(known.templates)
    own_ids = [str(label) for label in record.labels]
    write_text(out / CARD_FILE, _card(model, stored))
    about = About(
        model.scenario,
        backbone.image_size,
        backbone.precision,
        tasks,
        templates,
        own_ids,
        **model.frozen.rendering.stored(),
        thresholds=model.stored_thresholds if isinstance(model, LivingTagger) else None,
    )
    bundle.seal(out, about, np.stack([known.text for known in record.classes]))


def load(exported: Bundle, kind: type[Living], stored: StoredRecord | None = None) -> tuple[Living, dict[str, Any]]:
    """The model, and the `tuning`, `bindings` and `seed` that would make it again. A project gives its record."""
    about = exported.about
    if about.scenario != kind.scenario:
        raise KeepsightError(
            f"This is a model of the {about.scenario} scenario. Open it with `keepsight.{_OPENERS[about.scenario]}`."
        )
    frozen = FrozenModel.named(
        f"{LOCAL}{exported.backbone}",
        HOME / "pipeline/backbones.yaml",
        about.image_size,
        about.precision,
        about.rendering,
        about.scenario,
    )
    core = Core.load(exported.checkpoint, frozen)
    stored = stored or StoredRecord.load(exported.backbone.parent / bundle.RECORD)
    labels, ids = stored.labels if stored else about.labels(), core.checkpoint.class_ids or about.names
    classes: list[KnownClass] = []
    for task, names in enumerate(about.tasks):
        for name in names:
            place = len(classes)
            classes.append(
                KnownClass(labels[place], name, about.templates[task], exported.texts[place], task, ids[place])
            )
    settings: dict[str, Any] = {"tuning": "paper", "bindings": _bindings(core.checkpoint.config), "seed": 0} | (
        stored.settings if stored else {}
    )
    model = kind(core, frozen, settings["seed"], HOME / "gin")
    photos = _photos(stored.arrays, lambda place: model.record.label_at(place, labels)) if stored else []
    is_complete = bool(stored and stored.is_complete)
    record = type(model.record)(tuple(classes), tuple(photos), len(about.tasks), is_complete)
    for role in WITHOUT_CLASS:
        if stored and f"{role}.pixels" in stored.arrays:
            record = replace(record, **{role: _without_class(stored.arrays, role)})
    if isinstance(model, LivingTagger):
        return replace(model, record=record, stored_thresholds=about.thresholds), settings
    return replace(model, record=record, stored_novelty=exported.novelty()), settings


def _stored(record: Record[Any], settings: dict[str, Any], with_features: bool) -> StoredRecord:
    arrays = {
        "pixels": identities.packed(photo.pixels for photo in record.photos),
        "places": record.places(record.photos),
        "is_test": np.array([photo.is_test for photo in record.photos], dtype=bool),
    }
    if with_features and record.trained:
        arrays["outputs"], arrays["inner"] = stacked_features(record.trained)
        arrays["views"], arrays["view_rows"] = stacked_views(record.trained)
        arrays["groups"] = leaders([photo.group or photo.pixels for photo in record.trained])
    for kind in WITHOUT_CLASS:
        if photos := getattr(record, kind):
            arrays |= without_class(kind, [photo.pixels for photo in photos], *stacked_features(photos))
    return StoredRecord(record.labels, settings, record.is_complete, arrays)


def _photos(arrays: Mapping[str, Any], label_at: Callable[[Array], Any]) -> list[Photo[Any]]:
    photos, row = [], 0  # among the training photos
    trained = identities.unpacked(arrays["pixels"][~arrays["is_test"]])
    for pixels, place, is_test in zip(
        identities.unpacked(arrays["pixels"]), arrays["places"], arrays["is_test"], strict=True
    ):
        if is_test or "outputs" not in arrays:
            photos.append(Photo(pixels, label_at(place), bool(is_test)))
            continue
        view_row = arrays["view_rows"][row]
        features, views = Encoded(arrays["outputs"][row], arrays["inner"][row]), None
        if view_row >= 0:
            views = arrays["views"][view_row]
        photos.append(
            Photo(pixels, label_at(place), features=features, views=views, group=trained[arrays["groups"][row]])
        )
        row += 1
    return photos


def _without_class(arrays: Mapping[str, Array], kind: str) -> Any:
    features = map(Encoded, arrays[f"{kind}.outputs"], arrays[f"{kind}.inner"])
    digests = identities.unpacked(arrays[f"{kind}.pixels"])
    return tuple(Photo(pixels, None, features=own) for pixels, own in zip(digests, features, strict=True))


def _bindings(config: str) -> list[str]:
    """Every setting of a checkpoint, as a binding. gin breaks a long one into indented lines."""
    joined = re.sub(r"\\?\n[ \t]+", " ", config)
    return re.findall(r"^[\w/]+\.[\w.]+ = .*", joined, re.MULTILINE)


def _thresholds(model: Living) -> list[str]:
    if not isinstance(model, LivingTagger):
        return []
    return [thresholds_section(model.classes.names, model.thresholds(Demand()).tolist())]


def _card(model: Living, stored: StoredRecord) -> str:
    checkpoint, info, plain = model.core.checkpoint, model.frozen.untouched.info, markup.markdown
    trust = " --trust-code" if code.foreign_statements(checkpoint) else ""
    return "\n".join(
        [
            f"# {plain(checkpoint.method)} on {plain(info.name)}\n",
            f"Saved from Python by Keepsight {__version__}. It needs that version or a later one.\n",
            markup.indented(f"keepsight predict --model THIS_FOLDER{trust} IMAGE..."),
            "Its accuracy was not measured.\n",
            "## Classes\n",
            f"{plain(brief(checkpoint.classes, 1000))}\n",
            *_thresholds(model),
            "## Data and weights\n",
            "The folder holds the backbone's weights, so their licence and that of the photos apply to it.\n",
            f"{stored.described()}\n",
            "## Settings\n",
            markup.indented(checkpoint.config),
        ]
    )
