"""The `train` stage: the images that show one of the task's classes, with the labels of those classes alone."""

import numpy as np
import torch

from keepsight.backbones.backbone import Backbone
from keepsight.errors import KeepsightError, brief
from keepsight.layout import Layout
from keepsight.learning import lifecycle
from keepsight.learning.inputs import Task
from keepsight.scenarios.plan_files import Plan, train_file
from keepsight.scenarios.reading import Labelled, Reader


def train(layout: Layout, backbone: Backbone, number: int, seed: int) -> None:
    method = lifecycle.start_task(layout, backbone, number, seed)
    parts = Plan.load(train_file(layout.plan, number)).tasks
    reader = Reader(layout, layout.features, backbone.device)
    images, ids, shown = reader.everything(parts[-1].dataset)
    labels = shown[:, parts[-1].labels]
    rows = np.flatnonzero(labels.any(1))
    if not len(rows):
        raise KeepsightError(f"None of the chosen training images shows {brief(parts[-1].names)}. Raise `shots`.")
    current = Labelled(images[torch.from_numpy(rows)], labels[rows], ids[rows], np.full(len(rows), number - 1))
    seen = reader.classes(parts).worded(method.prompt_template)
    views = reader.views(parts, current)
    task = Task(current.images, torch.from_numpy(current.labels).float(), seen, len(method.known), *views)

    lifecycle.learn_task(method, task, seen.names, layout, number)
