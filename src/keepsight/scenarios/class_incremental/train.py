"""The `train` stage: from one checkpoint to the next."""

import torch

from keepsight.backbones.backbone import Backbone
from keepsight.layout import Layout
from keepsight.learning import lifecycle
from keepsight.learning.inputs import Task
from keepsight.scenarios.plan_files import Plan, train_file
from keepsight.scenarios.reading import Reader


def train(layout: Layout, backbone: Backbone, number: int, seed: int) -> None:
    method = lifecycle.start_task(layout, backbone, number, seed)
    parts = Plan.load(train_file(layout.plan, number)).tasks
    reader = Reader(layout, layout.features, backbone.device)
    seen = reader.classes(parts).worded(method.prompt_template)
    current = reader.images(parts, start=0 if method.starts_over else number - 1)
    views = reader.views(parts, current)
    task = Task(current.images, torch.from_numpy(current.labels), seen, len(method.known), *views)

    lifecycle.learn_task(method, task, seen.names, layout, number)
