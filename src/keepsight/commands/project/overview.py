"""What will run, in the lines that `keepsight use` prints."""

from collections.abc import Collection

from keepsight.artifacts.checkpoint import AUTO, PAPER, SMALL, Checkpoint
from keepsight.artifacts.layout import Layout
from keepsight.commands.project import forecast
from keepsight.errors import brief
from keepsight.params import Params


def _preparation(params: Params) -> str:
    if params.preparation == "crop":
        return "prepared as in the papers (preparation: crop)"
    ends = params.value_range
    return "whole" + (f", with {ends[0]:g} as black and {ends[1]:g} as white in deep ones" if ends else "")


def described(layout: Layout, params: Params, start: Checkpoint, images: int | None, missing: Collection[str]) -> str:
    """`start` is the method before its first task, which has so many `images`. data/ lacks the `missing` datasets."""

    def count(value: int | None) -> str:
        return "all" if value is None else str(value)

    bindings = f" with {'; '.join(params.own_bindings)}" if params.own_bindings else ""
    learned = " + ".join(params.learned)
    if len(params.appended) > 12:
        learned = f"{params.downstream} + {len(params.appended) - 1} others + {params.appended[-1]}"
    size = f"{params.image_size} px" if params.image_size else "its own image size"
    return (
        f"Method:     {params.method}{bindings}, seed {params.seed}\n"
        f"Tuning:     {_tuning(params, start, images)}\n"
        f"Backbone:   {params.backbone}, {size}, {params.precision}\n"
        f"Images:     {_preparation(params)}\n"
        f"Downstream: {learned} in {params.task_count} task(s){_split(params)}, "
        f"{count(params.shots)} training and {count(params.test_shots)} {params.scored_on} images a class\n"
        + "".join(f"Edit:       {edit.described()}, after {edit.after}\n" for edit in params.edits[-5:])
        + (f"Unlabelled: {brief(params.unlabelled)}\n" if params.unlabelled else "")
        + (f"Strangers:  {brief(params.strangers)}\n" if params.strangers else "")
        + f"Upstream:   {brief(params.upstream) or 'none, so there will be no SCR'}\n"
        f"Download:   {forecast.download(layout, params, missing)}\n"
        f"Time:       {forecast.duration(layout, params, missing)}"
    )


def _split(params: Params) -> str:
    parts = []
    if params.classes:
        parts.append("half of its classes" if params.classes == "half" else f"{params.classes} of its classes")
    if params.base:
        parts.append(f"{params.base} classes in the first task")
    return f" ({', '.join(parts)})" if parts else ""


def _tuning(params: Params, start: Checkpoint, images: int | None) -> str:
    """`images` are those of the first task."""
    if start.tuning == params.tuning:
        return params.tuning
    if start.tuning == PAPER:
        return f"{PAPER}, since {params.method} has no other settings for `{params.tuning}`"
    if images is None:
        return f"{AUTO}, which chooses once the data is there"
    chosen = SMALL if start.tuning == f"{AUTO} ({SMALL})" else PAPER
    return f"{AUTO} chose {chosen}, for {images:,} training images in the first task"
