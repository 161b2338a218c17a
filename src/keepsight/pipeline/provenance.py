"""What a result rests on, what it cost, and what a reader must know before comparing it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from keepsight.artifacts.backbone_info import BackboneInfo
from keepsight.artifacts.checkpoint import Checkpoint
from keepsight.artifacts.details import Cost, DatasetStamp, Stamp
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.plan_files import Plan, train_file
from keepsight.artifacts.predictions import Evaluation
from keepsight.artifacts.shards import Shards
from keepsight.backbones.generative.decoding import Decoding
from keepsight.errors import brief
from keepsight.scenarios.choice import scenario_named


def stamp(layout: Layout, plan: Plan, settings: Mapping[str, Any]) -> Stamp:
    backbone = BackboneInfo.load(layout.backbone)
    checkpoint = Checkpoint.load(layout.checkpoint(len(plan.tasks)))
    trained = {part.dataset: part for part in Plan.load(train_file(layout.plan, len(plan.tasks))).tasks}
    datasets = {}
    for name, part in {part.dataset: part for part in (*plan.tasks, *plan.upstream, *plan.transfer)}.items():
        card = Shards(layout.shards(name)).card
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
        decoding=asdict(Decoding.load(layout.backbone)) if scenario_named(settings["scenario"]).generates else None,
        datasets=datasets,
        tasks=[part.names for part in plan.tasks],
        config=checkpoint.config,
        code=checkpoint.code,
    )


def notes(layout: Layout, stamp: Stamp, left_out: Sequence[str]) -> list[str]:
    found = list(Checkpoint.load(layout.checkpoint(len(stamp.tasks))).caveats)
    if stamp.scored_on == "validation":
        found.append("Downstream accuracy is measured on validation images, not on the test split.")
    if left_out:
        found.append(f"Left out of the protocol's upstream pool: {brief(left_out)}. SCR is over the rest.")
    return found


def cost(layout: Layout, evaluations: Sequence[Evaluation]) -> Cost:
    """Counts for the method alone. The frozen features are shared by all methods, and not counted."""
    tasks = [Checkpoint.load(layout.checkpoint(task + 1)).training for task in range(len(evaluations))]
    return Cost(
        training_steps=sum(task["steps"] for task in tasks),
        training_image_passes=sum(task["image_passes"] for task in tasks),
        training_text_passes=sum(task["text_passes"] for task in tasks),
        evaluation_image_passes=sum(evaluation.passes["image"] for evaluation in evaluations),
        evaluation_text_passes=sum(evaluation.passes["text"] for evaluation in evaluations),
        trainable_parameters=max(task["trainable_parameters"] for task in tasks),
        stored_bytes=tasks[-1]["stored_bytes"],
    )
