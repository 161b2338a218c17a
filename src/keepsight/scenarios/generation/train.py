"""What a method learns from: the images of one task's topics, with people's texts."""

from typing import Any

from keepsight.artifacts.layout import Layout
from keepsight.artifacts.plan_files import Plan
from keepsight.artifacts.shards import Shards
from keepsight.artifacts.texts import read_items
from keepsight.backbones.generative.responding import Item
from keepsight.learning.method import Learner


def task(layout: Layout, plan: Plan, method: Learner[Any]) -> list[Item]:
    return [
        Item(one.image, one.embedding, one.question, one.answers, one.ocr)
        for part in plan.tasks[0 if method.starts_over else -1 :]
        for one in read_items(Shards(layout.shards(part.dataset)), layout.features(part.dataset), part.labels)
    ]
