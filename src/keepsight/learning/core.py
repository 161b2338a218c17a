"""The core: a method as it stands after some tasks. It learns and scores in memory, and knows no project."""

import random
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from accelerate.utils import set_seed
from safetensors import SafetensorError
from torch import Tensor

from keepsight.artifacts import pooled_rows
from keepsight.artifacts.checkpoint import STATE_FILE, Checkpoint
from keepsight.artifacts.facts import Change
from keepsight.artifacts.storage import damaged, write_bytes
from keepsight.backbones.backbone import Backbone
from keepsight.errors import KeepsightError
from keepsight.learning import accounting, configuration, left_out, tuning
from keepsight.learning.course import Course
from keepsight.learning.inputs import Task
from keepsight.learning.method import Learner, MultiLabelMethod
from keepsight.learning.observers import UNOBSERVED, Observers
from keepsight.learning.own_code import ONE_AT_A_TIME
from keepsight.learning.thresholds import Fitted
from keepsight.learning.trainer import Trainer


def teach(
    method: Learner[Any], lesson: Any, classes: Sequence[str], title: str, observers: Observers = UNOBSERVED
) -> Trainer:
    """The one place where a method learns a task. It knows `classes` afterwards."""
    trainer = Trainer(title, method.learned, method.by_task_size is not None, observers, method.backbone.passes)
    if settings := tuning.follow_task(method, lesson):
        trainer.tuning["settings"] = settings
    with torch.no_grad():  # `Trainer.fit` turns gradients on
        method.learn(lesson, trainer)
    method.known = tuple(classes)
    return trainer


@dataclass(frozen=True)
class Core:
    """It never changes. Learning gives a new core, so a failure leaves the old one as it was."""

    checkpoint: Checkpoint
    backbone: Callable[[], Backbone]  # a new one for each call, because a method may change its backbone
    state: Mapping[str, Tensor] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a copy has no built method, and builds its own."""
        return Core, (self.checkpoint, self.backbone, self.state)

    @classmethod
    def load(cls, folder: Path, backbone: Callable[[], Backbone]) -> "Core":
        checkpoint = Checkpoint.load(folder)
        if not checkpoint.classes:
            return cls(checkpoint, backbone)
        try:
            whole = pooled_rows.whole_state(folder)
            state = safetensors.torch.load(whole) if whole else safetensors.torch.load_file(folder / STATE_FILE)
        except SafetensorError as error:
            raise damaged(folder / STATE_FILE) from error
        return cls(checkpoint, backbone, state)

    def save(self, folder: Path, pool: Sequence[Path] = ()) -> None:
        """With a `pool` of files, lasting rows that none of them has go into the last, and none into the checkpoint."""
        if pool and (names := self.settings.lasting_rows):
            pooled_rows.save(folder, self._content, names, pool)
        else:
            write_bytes(folder / STATE_FILE, self._content)
        self.checkpoint.save(folder)

    @cached_property
    def settings(self) -> Learner[Any]:
        """The method with no backbone, which tells what it can do."""
        with ONE_AT_A_TIME:
            return configuration.build(self.checkpoint.config)

    @cached_property
    def method(self) -> Learner[Any]:
        """The method with all that it has learned, for scoring."""
        with _own_randomness():
            return self._new_method(restored=True)

    def learn(self, course: Course, seed: int, observers: Observers = UNOBSERVED) -> "Core":
        """The core after the course's last task. This one has learned those before it."""
        if observers.snapshots and not vars(type(self.settings)).get("resumes"):
            observers = replace(observers, snapshots=None)
        with _own_randomness():
            blank = self._blank_text(course)
            if self.replays(course.change):
                return self._replayed(course, seed, blank, observers)
            earlier = course.ids[: len(course.ids) - len(course.tasks[-1])]
            if self.checkpoint.class_ids not in ([], list(earlier)):
                raise KeepsightError(
                    f"The checkpoint of task {len(course.tasks) - 1} has learned other classes than the plan says. "
                    "Run `keepsight run`."
                )
            return self._taught(len(course.tasks), seed, course.lesson, course.names, course.ids, blank, observers)

    def replays(self, change: Change) -> bool:
        """Whether the method makes this change by learning all tasks again."""
        # A tag's threshold needs photos that the model has never learned, and so a fresh start.
        revisits = "revisit" in self.settings.supports and not isinstance(self.settings, MultiLabelMethod)
        return change == "edit" or (change == "revisit" and not revisits)

    def untaught(self) -> "Core":
        return Core(replace(self.checkpoint, classes=[], class_ids=[], training={}), self.backbone)

    def _blank_text(self, course: Course) -> Tensor | None:
        """Only a tagger has one. It keeps the first, and so needs the text tower only for new names."""
        if course.blank_text is None:
            return None
        fitted, _ = Fitted.take(self.state)
        return fitted.blank_text if fitted else course.blank_text()

    def _replayed(self, course: Course, seed: int, blank: Tensor | None, observers: Observers) -> "Core":
        """Every task is taught again, as its classes now are. That gives the model of a run that always had them."""
        assert course.replay
        tasks = [course.names] if self.settings.learns_in_any_order else course.tasks
        core, end = self.untaught(), 0
        for number, names in enumerate(tasks, 1):
            if names:
                end += len(names)
                lesson = partial(course.replay, end)
                core = core._taught(number, seed, lesson, course.names[:end], course.ids[:end], blank, observers)
        return core

    def _taught(
        self,
        number: int,
        seed: int,
        lesson: Callable[[Learner[Any]], Any],
        names: Sequence[str],
        ids: Sequence[str],
        blank: Tensor | None,
        observers: Observers,
    ) -> "Core":
        """Every task has a new method and its own random stream, so a resumed run draws what an unbroken one would."""
        set_seed(int(np.random.SeedSequence([seed, number]).generate_state(1)[0]))
        streams = accounting.random_streams()
        method = self._new_method(not self.settings.starts_over, blank)
        task = lesson(method)
        if isinstance(task, Task):
            task = replace(task, number=number)
        trainer = teach(method, task, names, f"task {number}", observers)
        state = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in method.state().items()}
        if not all(tensor.isfinite().all() for tensor in state.values()):
            raise KeepsightError(f"The weights are no longer finite after {trainer.title}. Lower the learning rate.")
        passes, steps = Counter(method.backbone.all_passes()), sum(map(len, trainer.losses.values()))
        if blank is not None:
            assert isinstance(method, MultiLabelMethod)

            def left_out_logits(learned: Task, held: Task) -> Tensor:
                nonlocal steps
                other = self._like(task, blank)
                refit = teach(other, learned, names, f"task {number}, thresholds", observers)
                steps += sum(map(len, refit.losses.values()))
                logits = other.presence(held.images, held.new)
                passes.update(other.backbone.all_passes())
                return logits

            state |= left_out.fitted(method, task, left_out_logits, seed, self.backbone).state()
        training = {
            "steps": steps,
            "image_passes": passes["image"],
            "text_passes": passes["text"],
            "trainable_parameters": trainer.trainable_parameters,
            "added_parameters": accounting.added_parameters(method, state),
            "is_random": accounting.random_streams() != streams,
            "stored_bytes": len(safetensors.torch.save(state)),
            "supports": sorted(method.supports),
            "losses": trainer.losses,
        }
        if trainer.log:
            training["log"] = trainer.log
        if trainer.tuning:
            training["tuning"] = trainer.tuning
        checkpoint = replace(self.checkpoint, classes=list(names), class_ids=list(ids), training=training)
        return Core(checkpoint, self.backbone, state)

    def _like(self, task: Task, blank: Tensor) -> MultiLabelMethod:
        """A method that will learn a part of the task with the settings that the whole task has."""
        method = self._new_method(not self.settings.starts_over, blank)
        assert isinstance(method, MultiLabelMethod)
        if tuning.follow_task(method, task):
            method.by_task_size = {}
        return method

    def _new_method(self, restored: bool, blank: Tensor | None = None) -> Learner[Any]:
        method, backbone = configuration.build(self.checkpoint.config), self.backbone()
        method.attach(backbone)
        if backbone.precision == "int8" and backbone.has_in_image_tower(method.learned.parameters()):
            raise KeepsightError(
                f"{self.checkpoint.method} trains the image tower's own weights, which `precision: int8` cannot do. "
                "Choose float32 or bfloat16, or a method that adds adapters or prompts."
            )
        method.learned.to(backbone.device).requires_grad_(False).eval()
        fitted, state = Fitted.take(self.state if restored else {})
        if isinstance(method, MultiLabelMethod):
            method.fitted, method.blank_text = fitted, fitted.blank_text if fitted else blank
        if restored and self.checkpoint.classes:
            method.known = tuple(self.checkpoint.classes)
            method.restore({name: tensor.clone() for name, tensor in state.items()})  # it may write to them
        return method

    @property
    def _content(self) -> bytes:
        return safetensors.torch.save(dict(self.state))


@contextmanager
def _own_randomness() -> Iterator[None]:
    """gin and the seeds are global. One thread at a time uses them, and the caller's random streams go on as before."""
    with ONE_AT_A_TIME, torch.random.fork_rng(devices=[]):
        pythons, numpys = random.getstate(), np.random.get_state()
        try:
            yield
        finally:
            random.setstate(pythons)
            np.random.set_state(numpys)
