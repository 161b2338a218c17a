"""The `evaluate` stage: one checkpoint's text for every scored item, of later topics too."""

from collections.abc import Callable, Sequence

from keepsight.artifacts.layout import Layout
from keepsight.artifacts.plan_files import Plan
from keepsight.artifacts.predictions import Evaluation
from keepsight.artifacts.shards import Shards
from keepsight.artifacts.texts import read_items, save_responses
from keepsight.backbones.backbone import Backbone
from keepsight.backbones.generative.responding import Item


def evaluate(layout: Layout, plan: Plan, respond: Callable[[Sequence[Item]], list[str]], backbone: Backbone) -> None:
    number = len(plan.tasks)
    topics: dict[str, list[int]] = {}
    for part in (*plan.tasks, *plan.ahead):
        topics.setdefault(part.dataset, []).extend(part.labels)
    responses = {}
    for dataset, labels in topics.items():
        stored = read_items(Shards(layout.shards(dataset)), layout.zero_shot(dataset), labels)
        texts = respond([Item(one.image, one.embedding, one.question, ocr=one.ocr) for one in stored])
        responses[dataset] = {one.key: text for one, text in zip(stored, texts, strict=True)}
    save_responses(layout.evaluation(number), responses)
    Evaluation({}, backbone.all_passes()).save(layout.evaluation(number))
