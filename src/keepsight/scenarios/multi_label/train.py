"""What a method learns from: the images that show one of the task's classes, with the labels of those classes alone."""

from typing import Any

import numpy as np
import torch

from keepsight.artifacts.layout import Layout
from keepsight.artifacts.plan_files import Plan
from keepsight.errors import KeepsightError, brief
from keepsight.learning.inputs import Task
from keepsight.learning.method import Learner, Method
from keepsight.scenarios.parts.reading import Labelled, Reader


def task(layout: Layout, plan: Plan, method: Learner[Any]) -> Task:
    assert isinstance(method, Method)
    parts, reader = plan.tasks, Reader(layout, layout.features, method.backbone.device)
    images, ids, shown = reader.everything(parts[-1].dataset)
    labels = shown[:, parts[-1].labels]
    rows = np.flatnonzero(labels.any(1))
    if not len(rows):
        raise KeepsightError(f"None of the chosen training images shows {brief(parts[-1].names)}. Raise `shots`.")
    current = Labelled(images[torch.from_numpy(rows)], labels[rows], ids[rows], np.full(len(rows), len(parts) - 1))
    seen = reader.classes(parts).worded(method.prompt_template)
    views = reader.views(parts, current)
    return Task(current.images, torch.from_numpy(current.labels).float(), seen, len(method.known), *views)
