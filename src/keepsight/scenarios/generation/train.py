"""The `train` stage: from one checkpoint to the next."""

from keepsight.backbones.generative.captioner import Captioner
from keepsight.backbones.generative.responding import Item
from keepsight.data.shards import Shards
from keepsight.data.texts import read_items
from keepsight.layout import Layout
from keepsight.learning import lifecycle
from keepsight.scenarios.plan_files import Plan, train_file


def train(layout: Layout, captioner: Captioner, number: int, seed: int) -> None:
    method = lifecycle.start_task(layout, captioner, number, seed)
    parts = Plan.load(train_file(layout.plan, number)).tasks
    task = [
        Item(one.image, one.embedding, one.question, one.answers, one.ocr)
        for part in parts[0 if method.starts_over else -1 :]
        for one in read_items(Shards(layout.shards(part.dataset)), layout.features(part.dataset), part.labels)
    ]
    seen = [name for part in parts for name in part.names]
    lifecycle.learn_task(method, task, seen, layout, number)
