"""The model of a project's last finished run, whatever params.yaml says by now."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from keepsight.artifacts import identities
from keepsight.artifacts.bundle import About, Bundle
from keepsight.artifacts.checkpoint import Checkpoint
from keepsight.artifacts.details import Details, Stamp
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.novelty import STRANGER, Novelty
from keepsight.artifacts.record import StoredRecord, without_class
from keepsight.artifacts.run_files import RunFiles
from keepsight.artifacts.selected import Selected
from keepsight.artifacts.tagged import Tagged
from keepsight.data.sampling import leaders
from keepsight.errors import KeepsightError
from keepsight.metrics.arrays import Array
from keepsight.pipeline import freshness, recalling
from keepsight.pipeline.fingerprints import Fingerprints
from keepsight.pipeline.run_note import RunNote
from keepsight.scenarios.class_incremental import inbox
from keepsight.scenarios.parts.overlap import Overlap

_UNFINISHED = "This project has no finished run. Finish one with `keepsight run`, or `dvc pull` it."

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Finished:
    stamp: Stamp
    files: RunFiles
    bundle: Bundle
    note: RunNote
    is_replaced: bool  # whether a later run has begun to take its place in work/
    details: Details
    learns_all: bool = False  # True if the bundle's model has learned the scored photos too

    @classmethod
    def of(cls, layout: Layout) -> "Finished":
        """It is refused unless all of that run is still there."""
        note = RunNote.of(layout, freshness.require_one_run(layout, "metrics"))
        return cls.read(layout, layout.root / "src", note, is_replaced=False)

    @classmethod
    def read(cls, layout: Layout, code: Path, note: RunNote, is_replaced: bool) -> "Finished":
        """From the work/ and results/ of `layout`. The user's modules are in `code`."""
        if not (layout.results / "details.json").is_file():
            raise KeepsightError(_UNFINISHED)
        stamp = (details := Details.load(layout.results)).stamp
        try:
            files = layout.run_files(len(stamp.tasks))
            trained, texts, own_ids = Checkpoint.load(files.model), files.texts(), files.own_ids
        except FileNotFoundError as error:
            raise KeepsightError(_UNFINISHED) from error
        found = trained.config, trained.code, files.backbone.weights, [part.names for part in files.plan.tasks]
        if found != (stamp.config, stamp.code, stamp.weights, stamp.tasks):
            raise KeepsightError(_UNFINISHED)
        templates = [stamp.datasets[part.dataset].templates for part in files.plan.tasks]
        about = About(
            stamp.scenario,
            stamp.image_size,
            stamp.precision,
            stamp.tasks,
            templates,
            own_ids,
            stamp.preparation,
            stamp.value_range,
        )
        novelty = partial(_novelty, stamp, files)
        bundle = Bundle(about, texts, layout.backbone, files.model, code, novelty)
        return cls(stamp, files, bundle, note, is_replaced, details)

    def record(self) -> StoredRecord | None:
        """None for a model that cannot go on learning, and for a run of a release that stored no pixel digests."""
        files = self.files
        has_pixels = all(files.datasets.shards(part.dataset).has_pixels for part in files.trained)
        is_tagger = files.trained[0].takes_all
        if not has_pixels or not (is_tagger or self.stamp.scenario == "class_incremental"):
            return None
        if is_tagger:
            learned = Tagged.of(files.datasets, "training", files.trained).checked()
            tested = Tagged.of(files.datasets, "scored", files.plan.tasks).checked()
            trained, scored, places = learned.images, tested.images, [learned.marks, tested.marks]
        else:
            trained, scored = files.training_images(), files.scored_images()
            places = [trained.labels, scored.labels]
        taught = [trained, scored] if self.learns_all else [trained]
        arrays = {
            "pixels": identities.packed([*trained.pixels(), *scored.pixels()]),
            "places": np.concatenate(places),
            "is_test": np.arange(len(trained) + len(scored)) >= sum(map(len, taught)),
        }
        if "edit" in files.checkpoints[-1].training["supports"]:
            views, view_rows = trained.views()
            arrays["outputs"] = np.concatenate([images.outputs() for images in taught])
            arrays["inner"] = np.concatenate([images.inner().astype(np.float16) for images in taught])
            without_views = np.full(sum(map(len, taught[1:])), -1)
            arrays |= {"views": views, "view_rows": np.concatenate([view_rows, without_views])}
            arrays["groups"] = leaders(np.concatenate(list(map(Overlap(files).of, taught))).tolist())
        loose = {"unlabelled": inbox.allowed(files.datasets, files.trained), "strangers": _strangers(files)}
        for kind, photos in loose.items():
            if photos:
                arrays |= without_class(kind, photos.pixels(), photos.outputs(), photos.inner())
        return StoredRecord(self.bundle.about.labels(), {"seed": self.stamp.seed}, True, arrays)


def consult(layout: Layout, ask: Callable[[Finished], Answer]) -> Answer:
    """`ask` the last finished run, also while another is under way. It is asked again if its files change meanwhile."""
    for attempts_left in (2, 1, 0):
        before = _marks(layout)
        try:
            present = Finished.of(layout)
        except (KeepsightError, OSError):
            if noted := RunNote.load(layout):
                with recalling.recalled(layout, noted) as earlier:
                    if earlier:
                        return ask(Finished.read(earlier, layout.root / "src", noted, is_replaced=True))
            if _marks(layout) == before or not attempts_left:
                raise
            continue
        try:
            answer = ask(present)
        except Exception:
            if _is_untouched(layout, present, before):
                raise
        else:
            if _is_untouched(layout, present, before):
                return answer
    raise KeepsightError("Runs keep replacing the model while it is read. Ask again when one has ended.")


def _marks(layout: Layout) -> dict[str, tuple[int, int]]:
    try:
        statuses = Fingerprints(layout).statuses(["work", "results"])
    except FileNotFoundError:  # a folder went while it was listed
        return {}
    return {file: (status.st_ino, status.st_mtime_ns) for file, status in statuses.items()}


def _is_untouched(layout: Layout, run: Finished, before: dict[str, tuple[int, int]]) -> bool:
    now = _marks(layout)
    return all(file in now and now[file] == before.get(file) for file in run.note.files)


def _novelty(stamp: Stamp, files: RunFiles) -> Novelty | None:
    if stamp.scenario != "class_incremental":
        return None
    trained = files.training_images()
    if not trained.has_inner():
        return None
    from keepsight.inference import rejection  # imports torch, which `keepsight status` does without

    # A renamed class goes by its first name here.
    texts = [files.datasets.features(part.dataset, "training").texts[part.labels] for part in files.trained]
    strangers = _strangers(files)
    others = len(strangers or ())

    def features(chosen: Array) -> tuple[Array, Array]:
        parts = [trained[chosen[: len(trained)]], *([strangers[chosen[len(trained) :]]] if strangers else [])]
        return np.concatenate([part.outputs() for part in parts]), np.concatenate([part.inner() for part in parts])

    labels = np.concatenate([trained.labels, np.full(others, STRANGER)])
    groups = [*Overlap(files).of(trained).tolist(), *range(others)]
    return rejection.fitted(labels, groups, np.concatenate(texts), features, files.backbone.second_width)


def _strangers(files: RunFiles) -> Selected | None:
    """A photo that has a class by now is no stranger."""
    if not files.strangers:
        return None
    photos = Selected.whole(files.datasets, "training", *files.strangers)
    known = {*files.training_images().pixels(), *files.scored_images().pixels()}
    return photos[np.array([pixels not in known for pixels in photos.pixels()])] or None
