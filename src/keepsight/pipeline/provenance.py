"""What a result rests on, what it cost, and what a reader must know before comparing it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keepsight.artifacts.details import Cost, DatasetStamp, Stamp
from keepsight.artifacts.run_files import RunFiles
from keepsight.artifacts.views import ViewBank
from keepsight.errors import brief
from keepsight.pictures.rendering import Rendering
from keepsight.pipeline import protocol


def stamp(run: RunFiles, settings: Mapping[str, Any]) -> Stamp:
    plan, backbone, checkpoint = run.plan, run.backbone, run.checkpoints[-1]
    trained = {part.dataset: part for part in run.trained}
    datasets = {}
    for name, part in {part.dataset: part for part in (*plan.tasks, *plan.upstream, *plan.transfer)}.items():
        card = run.datasets.shards(name).card
        datasets[name] = DatasetStamp(
            role="downstream" if name in trained else "upstream",
            origin=card.origin,
            scored_digest=part.digests["shards"],
            train_digest=trained[name].digests["shards"] if name in trained else None,
            templates=card.templates,
        )
    return Stamp(
        method=checkpoint.method,
        backbone=backbone.name,
        weights=backbone.weights,
        **{**settings, "image_size": settings["image_size"] or backbone.image_size},
        **_rendering(run).stored(),
        unlabelled=run.trained[-1].digests.get("inbox", ""),
        datasets=datasets,
        tasks=[part.names for part in plan.tasks],
        config=checkpoint.config,
        code=checkpoint.code,
    )


def _rendering(run: RunFiles) -> Rendering:
    """Once a learned dataset has a range of values, all later ones have the same."""
    found = [run.datasets.shards(part.dataset).rendering for part in (*run.plan.tasks, *run.trained)]
    return next((rendering for rendering in found if rendering.value_range), found[0])


def notes(run: RunFiles, stamp: Stamp, left_out: Sequence[str]) -> list[str]:
    found = list(run.checkpoints[-1].caveats)
    if stamp.scored_on == "validation":
        found.append("Downstream accuracy is measured on validation images, not on the test split.")
    if stamp.seed and stamp.protocol and not stamp.protocol.seed_matters:
        other = " `shots_seed` draws other training images." if stamp.shots_seed is not None else ""
        found.append(f"{stamp.method} drew no random number here, so every `seed` gives this result.{other}")
    if left_out:
        found.append(f"Left out of the protocol's upstream pool: {brief(left_out)}. SCR is over the rest.")
    return found


def cost(run: RunFiles) -> Cost:
    tasks, evaluations = [checkpoint.training for checkpoint in run.checkpoints], run.evaluations
    return Cost(
        training_steps=sum(task["steps"] for task in tasks),
        training_image_passes=sum(task["image_passes"] for task in tasks),
        training_text_passes=sum(task["text_passes"] for task in tasks),
        evaluation_image_passes=sum(evaluation.passes["image"] for evaluation in evaluations),
        evaluation_text_passes=sum(evaluation.passes["text"] for evaluation in evaluations),
        trainable_parameters=max(task["trainable_parameters"] for task in tasks),
        stored_bytes=tasks[-1]["stored_bytes"],
        added_parameters=tasks[-1]["added_parameters"],
        frozen_image_passes=_frozen_image_passes(run),
    )


def _frozen_image_passes(run: RunFiles) -> int:
    passes = 0
    for dataset, ids in protocol.images_of(run, "training").items():
        bank = ViewBank.load(run.datasets.views(dataset))
        passes += len(ids) + int(np.isin(bank.ids, ids).sum()) * bank.features.shape[1]
    return passes
