"""The `evaluate` stage: one checkpoint's text for every scored item, of later topics too."""

from keepsight.backbones.generative.captioner import Captioner
from keepsight.backbones.generative.responding import Item
from keepsight.data.shards import Shards
from keepsight.data.texts import read_items, save_responses
from keepsight.layout import Layout
from keepsight.learning.generation import GenerativeMethod
from keepsight.learning.lifecycle import load_method
from keepsight.scenarios.plan_files import Plan, evaluate_file
from keepsight.scenarios.predictions import Evaluation


def evaluate(layout: Layout, captioner: Captioner, number: int) -> None:
    method: GenerativeMethod = load_method(layout.checkpoint(number), captioner)
    plan = Plan.load(evaluate_file(layout.plan, number))
    topics: dict[str, list[int]] = {}
    for part in (*plan.tasks, *plan.ahead):
        topics.setdefault(part.dataset, []).extend(part.labels)
    responses = {}
    for dataset, labels in topics.items():
        stored = read_items(Shards(layout.shards(dataset)), layout.zero_shot(dataset), labels)
        texts = method.respond([Item(one.image, one.embedding, one.question, ocr=one.ocr) for one in stored])
        responses[dataset] = {one.key: text for one, text in zip(stored, texts, strict=True)}
    save_responses(layout.evaluation(number), responses)
    Evaluation({}, captioner.all_passes()).save(layout.evaluation(number))
