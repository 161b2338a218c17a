"""The `evaluate` stage: score one checkpoint on all seen classes and on every upstream set."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from keepsight.backbones.backbone import Backbone
from keepsight.errors import KeepsightError
from keepsight.layout import Layout
from keepsight.learning.inputs import Classes, Images
from keepsight.learning.lifecycle import load_method
from keepsight.learning.method import Method, cosines
from keepsight.scenarios.class_incremental import probes
from keepsight.scenarios.class_incremental.inputs import Labelled, Reader
from keepsight.scenarios.class_incremental.plan_files import Plan, evaluate_file
from keepsight.scenarios.class_incremental.predictions import NO_ANSWER, Evaluation, Predictions


def evaluate(layout: Layout, backbone: Backbone, number: int) -> None:
    method = load_method(layout.checkpoint(number), backbone)
    plan = Plan.load(evaluate_file(layout.plan, number))
    reader = Reader(layout, layout.zero_shot, backbone.device)

    seen = reader.classes(plan.tasks).worded(method.prompt_template)
    test = reader.images(plan.tasks)
    downstream = predict(method.score, test, seen)
    _probe(method, test, layout.evaluation(number))
    # Upstream sets keep their own prompts, so that the model is all that differs from the baseline.
    upstream = {
        part.dataset: predict(method.score, reader.images([part]), reader.classes([part])) for part in plan.upstream
    }
    passes = {tower: backbone.passes[tower] for tower in ("image", "text")}
    Evaluation(downstream, upstream, passes).save(layout.evaluation(number))


@torch.no_grad()
def predict(score: Callable[[Images, Classes], Tensor], test: Labelled, classes: Classes) -> Predictions:
    scores = score(test.images, classes)
    if scores.isnan().any():
        raise KeepsightError("The method gave scores that are not numbers. Lower its learning rate.")
    frozen = np.full(len(test.ids), NO_ANSWER)
    if classes.frozen.numel():
        frozen = cosines(test.images.frozen, classes.frozen).argmax(1).cpu().numpy()
    return Predictions(test.ids, test.parts, test.labels, scores.argmax(1).cpu().numpy(), frozen)


@torch.no_grad()
def _probe(method: Method, test: Labelled, out: Path) -> None:
    chosen = probes.choose(test.parts)
    maps = method.attention(test.images[torch.from_numpy(chosen)])
    if maps is not None:
        shown = [test.images.blobs[position] for position in chosen if test.parts[position] == 0]
        probes.Probes(test.parts[chosen], maps.cpu().numpy(), method.backbone.pixels(shown).numpy()).save(out)
