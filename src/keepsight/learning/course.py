"""All tasks so far, as the core is given them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from keepsight.artifacts.facts import Change
from keepsight.artifacts.marks import PRESENT, is_checked
from keepsight.errors import KeepsightError, brief
from keepsight.learning.inputs import Classes, Images, Task
from keepsight.learning.method import Learner, Method, MultiLabelMethod
from keepsight.metrics.arrays import Array


@dataclass(frozen=True)
class Course:
    tasks: Sequence[Sequence[str]]  # the names of the classes that each task brought, as they now are
    ids: Sequence[str]  # of all those classes
    lesson: Callable[[Learner[Any]], Any]  # what a method is given to learn the last task
    change: Change = "add"  # what the last task does
    # What a method is given to learn the classes after its known ones, up to this number, from all their images.
    replay: Callable[[int, Learner[Any]], Any] | None = None
    # For a tagger, whose thresholds are fitted after each task. It is called only if the model has no such text yet.
    blank_text: Callable[[], Tensor] | None = None

    @property
    def names(self) -> list[str]:
        return [name for names in self.tasks for name in names]


class Examples(NamedTuple):
    """Some images, with the last two fields of a `Task`."""

    images: Images
    views: Tensor
    view_rows: Tensor


def single_label(
    classes: Classes,
    sizes: Sequence[int],
    change: Change,
    labels: Array,
    is_new: Array,
    examples: Callable[[Array], Examples],
    unlabelled: Images | None = None,
) -> Course:
    """A course with one label an image. `sizes` has the number of classes that each task brought.

    `labels` [N] are those of all training images, and `is_new` marks the last task's. `examples` takes such a mask.
    """

    def task(method: Learner[Any], chosen: Array, first: int, end: int) -> Task:
        assert isinstance(method, Method)
        images, views, view_rows = examples(chosen)
        seen = classes[:end].worded(method.prompt_template)
        return Task(images, torch.from_numpy(labels[chosen]), seen, first, views, view_rows, unlabelled=unlabelled)

    def lesson(method: Learner[Any]) -> Task:
        revisits = change != "add" and "revisit" in method.supports
        chosen = np.ones_like(is_new) if method.starts_over else is_new
        return task(method, chosen, 0 if revisits else len(method.known), len(classes))

    def replay(end: int, method: Learner[Any]) -> Task:
        first = len(method.known)
        return task(method, (labels >= first) & (labels < end), first, end)

    return Course(_by_task(classes, sizes), classes.ids, lesson, change, replay)


def several_labels(
    classes: Classes,
    sizes: Sequence[int],
    change: Change,
    marks: Array,
    groups: Array,
    examples: Callable[[Array], Examples],
    blank_text: Callable[[], Tensor] | None,
) -> Course:
    """A course with the `marks` [N, C] of all training images, whose `groups` [N] say which are related.

    A task has the images on which one of its classes is checked.
    """

    def task(end: int, method: Learner[Any]) -> Task:
        assert isinstance(method, MultiLabelMethod)
        first = len(method.known)
        checked = is_checked(marks[:, first:end])
        chosen = np.asarray(checked.any(1) if method.takes_unchecked else checked.all(1))
        if not chosen.any():
            raise KeepsightError(
                f"None of the chosen training images can teach {brief(classes.names[first:end])}. "
                "Raise `shots`, or add images on which these are checked."
            )
        images, views, view_rows = examples(chosen)
        own, seen = torch.from_numpy(marks[chosen, first:end]), classes[:end].worded(method.prompt_template)
        labels = (own == PRESENT).float()
        return Task(images, labels, seen, first, views, view_rows, own, torch.from_numpy(groups[chosen]))

    return Course(_by_task(classes, sizes), classes.ids, partial(task, len(classes)), change, task, blank_text)


def _by_task(classes: Classes, sizes: Sequence[int]) -> list[Sequence[str]]:
    return [classes.names[end - size : end] for size, end in zip(sizes, np.cumsum(sizes), strict=True)]
