"""What a method learns from: one task's images, with all classes so far."""

from typing import Any

import torch

from keepsight.artifacts.layout import Layout
from keepsight.artifacts.plan_files import Plan, firsts
from keepsight.learning.inputs import Task
from keepsight.learning.method import Learner, Method
from keepsight.scenarios.parts.reading import Reader


def task(layout: Layout, plan: Plan, method: Learner[Any]) -> Task:
    assert isinstance(method, Method)
    reader, first = Reader(layout, layout.features, method.backbone.device, method.backbone), len(method.known)
    *earlier, last = parts = plan.tasks
    if plan.replayed is None:
        current = reader.images(parts, start=0 if method.starts_over else len(earlier))
        if last.change(earlier) != "add" and "revisit" in method.supports:
            first = 0
    else:  # that task's classes, with all their images, wherever those came from
        parts, everything = parts[: plan.replayed + 1], reader.images(parts)
        current = everything[(everything.labels >= first) & (everything.labels < firsts(parts)[-1])]
    seen = reader.classes(parts).worded(method.prompt_template)
    return Task(current.images, torch.from_numpy(current.labels), seen, first, *reader.views(plan.tasks, current))
