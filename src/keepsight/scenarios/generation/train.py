"""What a method learns from: the images of one task's topics, with people's texts."""

from typing import Any

from keepsight.backbones.generative.responding import Item
from keepsight.data.shards import Shards
from keepsight.data.texts import read_items
from keepsight.layout import Layout
from keepsight.learning.method import Learner
from keepsight.scenarios.plan_files import Plan


def task(layout: Layout, plan: Plan, method: Learner[Any]) -> list[Item]:
    return [
        Item(one.image, one.embedding, one.question, one.answers, one.ocr)
        for part in plan.tasks[0 if method.starts_over else -1 :]
        for one in read_items(Shards(layout.shards(part.dataset)), layout.features(part.dataset), part.labels)
    ]
