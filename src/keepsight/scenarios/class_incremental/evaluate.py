"""The `evaluate` stage: score one checkpoint on all seen classes, on every upstream set, and on their union."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from keepsight.artifacts.layout import Layout
from keepsight.artifacts.plan_files import Plan
from keepsight.artifacts.predictions import Evaluation
from keepsight.artifacts.storage import write_json
from keepsight.backbones.backbone import Backbone
from keepsight.learning.inputs import Images
from keepsight.scenarios.class_incremental import probes
from keepsight.scenarios.class_incremental.vocabulary import Vocabulary
from keepsight.scenarios.parts.classifying import Score, frozen_scores, predict_apart, score_images
from keepsight.scenarios.parts.reading import Labelled, Reader


@dataclass(frozen=True)
class Subject:
    """All that evaluation gets of a method. `Method` explains each part. None of them is ever given a label."""

    score: Score
    as_tested: Callable[[Images], Images]
    attention: Callable[[Images], Tensor | None]
    router_use: Callable[[], dict[str, list[float]]]
    prompt_template: str | None


def evaluate(layout: Layout, plan: Plan, method: Subject, backbone: Backbone) -> None:
    number, reader = len(plan.tasks), Reader(layout, layout.zero_shot, backbone.device)
    if plan.upstream_only:
        groups = predict_apart(method.score, reader, plan.upstream, "upstream")
        Evaluation(groups, backbone.all_passes()).save(layout.evaluation(number))
        return

    test, seen = reader.images(plan.tasks), reader.classes(plan.tasks).worded(method.prompt_template)
    test, reference = replace(test, images=method.as_tested(test.images)), reader.reference(plan.tasks)
    vocabulary = Vocabulary([seen, *(reader.classes([part]) for part in plan.upstream)], reference)
    scored = score_images(method.score, test, seen, reference)
    groups = {"downstream": scored.among_all()}
    if method.prompt_template and backbone.info.has_text:
        groups["dataset_prompts"] = replace(scored, frozen=frozen_scores(test, seen)).among_all()
    if plan.upstream:
        groups["open"] = vocabulary.predict(method.score, test, seen.names)
    use = {"learned": method.router_use()}
    for part in plan.upstream:
        groups |= predict_apart(method.score, reader, [part], "upstream")
        groups[f"open/{part.dataset}"] = vocabulary.predict(method.score, reader.images([part]), part.names)
    use["upstream"] = method.router_use()
    datasets = [part.dataset for part in (*plan.tasks, *plan.ahead)]
    if backbone.info.has_text and len(datasets) == len(set(datasets)) > 1:  # every task is a dataset of its own
        ends = np.cumsum([0, *(len(part.labels) for part in plan.tasks)])
        groups |= {f"domain/{datasets[n]}": scored.within(n, slice(*ends[n : n + 2])) for n in range(number)}
        groups |= predict_apart(method.score, reader, plan.ahead, "domain")
    Evaluation(groups, backbone.all_passes()).save(layout.evaluation(number))

    _probe(method, backbone, test, layout.evaluation(number))
    if experts := list(use["learned"]):
        shares = {group: np.transpose(list(one.values())).tolist() for group, one in use.items() if one}
        write_json(layout.evaluation(number) / probes.ROUTERS_FILE, {"experts": experts, "shares": shares})


@torch.no_grad()
def _probe(method: Subject, backbone: Backbone, test: Labelled, out: Path) -> None:
    chosen = probes.choose(test.parts)
    maps = method.attention(test.images[torch.from_numpy(chosen)])
    if maps is not None:
        shown = [test.images.blobs[position] for position in chosen if test.parts[position] == 0]
        probes.Probes(test.parts[chosen], maps.cpu().numpy(), backbone.pixels(shown).numpy()).save(out)
