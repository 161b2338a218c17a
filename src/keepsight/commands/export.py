"""`keepsight export`: the last finished run's model, as a folder that needs neither DVC nor the project."""

import json
import re
import shutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from keepsight.artifacts import bundle, novelty, pooled_rows
from keepsight.artifacts.bundle import Bundle
from keepsight.artifacts.checkpoint import STATE_FILE, Checkpoint
from keepsight.artifacts.export_digests import CARD_FILE
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.new_folder import appearing
from keepsight.artifacts.record import StoredRecord
from keepsight.artifacts.storage import digest, digest_of, require_whole, write_bytes, write_text
from keepsight.commands.project import template
from keepsight.commands.project.locking import locked_for_reading
from keepsight.errors import KeepsightError, brief
from keepsight.inference import code
from keepsight.pipeline import freshness, release
from keepsight.pipeline.finished import Answer, Finished, consult
from keepsight.pipeline.pending import Pending

ONNX_PROBES = 16  # scored images on which an ONNX graph is checked
_SERVING = "keepsight serve THIS_FOLDER"
_PIPELINES = re.compile(
    r"data/|results/(plots|review)/|work/(appended|backbone|code|features|origins|plan|shards|views|zero_shot)/"
    r"|work/(checkpoints|evaluations)/(task-\d+/|changes/|$)"
)


def last_run(layout: Layout) -> Finished:
    """The last finished run, if all of it is still there and its method's code is still what trained it."""
    found = Finished.of(layout)
    _require_known_code(layout, Checkpoint.load(found.bundle.checkpoint))
    return found


def ask_last_run(layout: Layout, ask: Callable[[Finished], Answer]) -> Answer:
    """Also while another run is under way. What the model lacks by now is said on the standard error stream."""

    def checked(finished: Finished) -> tuple[Answer, Finished]:
        _require_known_code(layout, Checkpoint.load(finished.bundle.checkpoint))
        return ask(finished), finished

    answer, finished = consult(layout, checked)
    notes = Pending.of(layout, finished.note).described()
    if finished.is_replaced:
        print("note: A later run has not finished, so the last finished model answers.", *notes, file=sys.stderr)
    elif notes:
        print("note:", *notes, "`keepsight run` brings the model up to date.", file=sys.stderr)
    return answer


def export(
    layout: Layout,
    target: Path,
    place: Callable[[Path, Path], object] = shutil.copyfile,
    onnx: bool = False,
    int8: bool = False,
    replacing: bool = False,
    without_pending: bool = False,
    all_photos: bool = False,
    thumbnails: bool = True,
    demand: Mapping[str, Any] | None = None,
    onnx_only: bool = False,
    update_of: Path | None = None,
) -> None:
    """`place(original, copy)` puts each large file into the export. With `replacing`, the target may be an export.

    A run that lacks a change to the classes or photos is refused, unless it is asked for `without_pending`.
    A `demand` has the keywords with which `predict` asks a tagger for other thresholds.
    With `update_of`, the export holds only ONNX, and lacks the weights that this earlier one has.
    """
    _require_apart(layout, target)
    shipped = _shipped_weights(update_of, target) if update_of else set()
    onnx_only = onnx_only or update_of is not None
    with locked_for_reading(layout), appearing(target, bundle.is_only_an_export if replacing else None) as draft:
        finished, run = last_run(layout), _reported_run(layout)
        _name_pending(Pending.of(layout, finished.note), without_pending)
        if all_photos:
            from keepsight.commands.all_photos import learned  # imports torch

            finished = learned(finished, draft.with_name("all-photos"))
        model = _with_thresholds(finished.bundle, demand) if demand else finished.bundle
        for path in (model.checkpoint / STATE_FILE, *model.backbone.rglob("*.safetensors")):
            require_whole(path)
        draft.mkdir()
        if onnx or int8 or onnx_only:
            _write_onnx(replace(finished, bundle=model), draft, int8, onnx_only)
        trained, record, usage = Checkpoint.load(model.checkpoint), None, _SERVING
        if not onnx_only:
            _write_for_torch(model, draft, place)
            if record := finished.record():
                record.save(draft / bundle.RECORD)
            for file in (own := code.own_files(trained, model.code)):
                write_bytes(draft / bundle.CODE / file, (model.code / file).read_bytes())
            usage = f"keepsight predict --model THIS_FOLDER{' --trust-code' if own else ''} IMAGE..."
        _write_card(layout, replace(finished, bundle=model), usage, record, thumbnails, draft)
        bundle.seal(draft, model.about, None if onnx_only else model.texts)
        for name in shipped:
            (draft / name).unlink(missing_ok=True)
        # Neither `dvc repro` nor an editor waits for our lock.
        _require_known_code(layout, trained)
        if _reported_run(layout) != run:
            raise KeepsightError("Another run finished while this one was being exported. Export it again.")


def _write_for_torch(model: Bundle, draft: Path, place: Callable[[Path, Path], object]) -> None:
    for name, folder in {bundle.BACKBONE: model.backbone, bundle.CHECKPOINT: model.checkpoint}.items():
        for file in filter(Path.is_file, folder.rglob("[!.]*")):
            copied = draft / name / file.relative_to(folder)
            copied.parent.mkdir(parents=True, exist_ok=True)
            if file.name == STATE_FILE and (whole := pooled_rows.whole_state(folder)):
                write_bytes(copied, whole)
            else:
                place(file, copied)
    novelty.save(draft / bundle.NOVELTY, model.novelty())


def _shipped_weights(earlier: Path, target: Path) -> set[str]:
    """The names of an earlier export's files of weights. Each name is a digest of the content."""
    _, files = bundle.read_info(earlier)
    if not (files and bundle.is_only_a_graph(files)):
        raise KeepsightError(f"--update-of takes an export that was made with --onnx-only, and {earlier} is none.")
    if earlier.resolve() == target.resolve():
        raise KeepsightError(f"An update needs the weights in {earlier}. Write it to another folder, and copy it over.")
    return {name for name in files if re.fullmatch(rf"{bundle.WEIGHTS}/\w+", name)}


def _write_card(
    layout: Layout, run: Finished, usage: str, record: StoredRecord | None, thumbnails: bool, folder: Path
) -> None:
    from keepsight.commands.model_card import model_card  # imports matplotlib

    summary = (layout.results / "summary.txt").read_text(encoding="utf-8")
    write_text(folder / CARD_FILE, model_card(run, summary, usage, record, thumbnails))


def _with_thresholds(model: Bundle, demand: Mapping[str, Any]) -> Bundle:
    from keepsight.inference.model import Model  # imports torch
    from keepsight.learning.tagging import Demand

    thresholds = Model(model, trust_code=True).thresholds(Demand(**demand))
    return replace(model, about=replace(model.about, thresholds=thresholds.tolist()))


def _name_pending(pending: Pending, is_allowed: bool) -> None:
    if pending.changes and not is_allowed:
        raise KeepsightError(
            f"{pending.described()[0]} Make them with `keepsight run` and export again, or export the model without "
            "them with `keepsight export --last-run`."
        )
    if sentences := pending.described():
        print("note:", *sentences, "That run is exported.", file=sys.stderr)


def _reported_run(layout: Layout) -> str:
    """A digest of the run's results. The model card quotes its report."""
    freshness.require_one_run(layout, "metrics", "report")
    if not (layout.results / "summary.txt").is_file():
        raise KeepsightError(f"The last run has no report yet, which the model card needs. {freshness.ADVICE}")
    return digest(layout.results / "details.json", layout.results / "summary.txt")


def _require_apart(layout: Layout, target: Path) -> None:
    """DVC empties a stage's output before the stage runs, and `dvc checkout` removes what data.dvc does not pin."""
    root, place = layout.root.resolve(), target.resolve()
    if place.is_relative_to(root) and _PIPELINES.match(f"{place.relative_to(root).as_posix()}/"):
        raise KeepsightError(f"{target} is a place that the pipeline writes to. Name a folder outside it.")


def _write_onnx(finished: Finished, folder: Path, int8: bool, weights_apart: bool) -> None:
    stamp, model, datasets = finished.stamp, finished.bundle, finished.files.datasets
    if stamp.scenario == "generation":
        raise KeepsightError(f"{stamp.method} cannot be exported to ONNX, which serves classes and tags.")
    from keepsight.inference import onnx_graph  # imports torch
    from keepsight.inference.model import Model

    scored = datasets.features(dataset := next(iter(stamp.datasets)), "scored")
    probes = datasets.shards(dataset).blobs(scored.split, scored.ids[:: -(-len(scored.ids) // ONNX_PROBES)])
    in_float32 = replace(model, about=replace(model.about, precision="float32"))
    ids = model.about.own_ids or model.about.names
    onnx_graph.write(Model(in_float32, trust_code=True), stamp.method, probes, folder, ids, int8, weights_apart)


def copy(exported: Path, target: Path, replacing: bool = False) -> None:
    with appearing(target, bundle.is_only_an_export if replacing else None) as draft:
        shutil.copytree(exported, draft, copy_function=shutil.copyfile)
        Bundle.of_export(draft).require_undamaged()


def _require_known_code(layout: Layout, checkpoint: Checkpoint) -> None:
    """The running library's methods stand in for those of an earlier release, but not for a user's edits of them."""
    changed = {}
    for name, trained in checkpoint.code.items():
        is_ours = name.partition(".")[0] == "keepsight"
        if "/" not in name and (name.startswith(code.METHODS) or not is_ours):
            file = code.file_of(release.PACKAGE.parent if is_ours else layout.root / "src", name)
            if not (file.is_file() and digest(file) == trained):
                changed[name] = trained
    released = _released_digests(layout.root) if changed else set()
    # A module of the user's is exported as it is now, even if it began as a copy of one of ours.
    if edited := [name for name, one in changed.items() if not (name.startswith(code.METHODS) and one in released)]:
        raise KeepsightError(
            f"This model was trained with another version of {brief(edited, 3)} than would run it. Finish "
            "`keepsight run`. If you edited src/keepsight, use the `keepsight` command in the project, and after "
            "`keepsight refresh` if it is from 0.3.0 or earlier."
        )


def _released_digests(root: Path) -> set[str]:
    known = template.releases(root)
    pins = [files[release.PIN_FILE] for files in known if release.PIN_FILE in files]
    pins += [path.read_bytes() for path in root.glob(release.PIN_FILE)]
    copies = {digest_of(content) for files in known for content in files.values()}
    return copies | {one for pin in pins for one in json.loads(pin)["modules"].values()}
