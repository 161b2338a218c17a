"""What a method learns from: one task's images, with all classes so far."""

from typing import Any

import torch

from keepsight.artifacts.layout import Layout
from keepsight.artifacts.plan_files import Plan
from keepsight.learning.inputs import Task
from keepsight.learning.method import Learner, Method
from keepsight.scenarios.parts.reading import Reader


def task(layout: Layout, plan: Plan, method: Learner[Any]) -> Task:
    assert isinstance(method, Method)
    reader = Reader(layout, layout.features, method.backbone.device)
    seen = reader.classes(plan.tasks).worded(method.prompt_template)
    current = reader.images(plan.tasks, start=0 if method.starts_over else len(plan.tasks) - 1)
    views = reader.views(plan.tasks, current)
    return Task(current.images, torch.from_numpy(current.labels), seen, len(method.known), *views)
