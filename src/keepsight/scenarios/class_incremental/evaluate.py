"""The `evaluate` stage: score one checkpoint on all seen classes, on every upstream set, and on their union."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from keepsight.backbones.backbone import Backbone
from keepsight.backbones.remembering import remember
from keepsight.layout import Layout
from keepsight.learning.lifecycle import load_method
from keepsight.learning.method import Method
from keepsight.scenarios.class_incremental import probes
from keepsight.scenarios.class_incremental.vocabulary import Vocabulary
from keepsight.scenarios.classifying import frozen_scores, predict_apart, score_images
from keepsight.scenarios.plan_files import Plan, evaluate_file
from keepsight.scenarios.predictions import Evaluation
from keepsight.scenarios.reading import Labelled, Reader
from keepsight.storage import write_json


def evaluate(layout: Layout, backbone: Backbone, number: int) -> None:
    method: Method = load_method(layout.checkpoint(number), backbone)
    plan = Plan.load(evaluate_file(layout.plan, number))
    reader = Reader(layout, layout.zero_shot, backbone.device)
    if method.has_fixed_towers():
        remember(backbone)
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

    _probe(method, test, layout.evaluation(number))
    if experts := list(use["learned"]):
        shares = {group: np.transpose(list(one.values())).tolist() for group, one in use.items() if one}
        write_json(layout.evaluation(number) / probes.ROUTERS_FILE, {"experts": experts, "shares": shares})


@torch.no_grad()
def _probe(method: Method, test: Labelled, out: Path) -> None:
    chosen = probes.choose(test.parts)
    maps = method.attention(test.images[torch.from_numpy(chosen)])
    if maps is not None:
        shown = [test.images.blobs[position] for position in chosen if test.parts[position] == 0]
        probes.Probes(test.parts[chosen], maps.cpu().numpy(), method.backbone.pixels(shown).numpy()).save(out)
