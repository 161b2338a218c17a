"""A finished run's texts by task: people's, the frozen model's, and the method's after every task."""

from dataclasses import dataclass

from keepsight.artifacts.layout import Layout
from keepsight.artifacts.plan_files import Plan
from keepsight.artifacts.shards import Shards
from keepsight.artifacts.texts import Stored, load_responses, read_items


@dataclass(frozen=True)
class Topic:
    name: str
    items: list[Stored]
    responses: list[list[str]]  # [1 + tasks, items]: before any task, and after each


def load(layout: Layout, plan: Plan) -> list[Topic]:
    later = [load_responses(layout.evaluation(task + 1)) for task in range(len(plan.tasks))]
    topics = []
    for part in plan.tasks:
        items = read_items(Shards(layout.shards(part.dataset)), layout.zero_shot(part.dataset), part.labels)
        stages = [one[part.dataset] for one in (load_responses(layout.zero_shot(part.dataset)), *later)]
        topics.append(Topic(", ".join(part.names), items, [[texts[item.key] for item in items] for texts in stages]))
    return topics
