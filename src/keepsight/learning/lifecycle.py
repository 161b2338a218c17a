"""A method's life: described, loaded from a checkpoint, taught one task, and saved as the next."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from accelerate.utils import set_seed
from safetensors import SafetensorError

from keepsight.artifacts.checkpoint import STATE_FILE, Checkpoint
from keepsight.artifacts.facts import Facts
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.plan_files import Plan
from keepsight.artifacts.storage import damaged, digest, write_bytes
from keepsight.artifacts.views import ViewRequest
from keepsight.backbones.backbone import Backbone
from keepsight.errors import KeepsightError, brief
from keepsight.learning import configuration
from keepsight.learning.method import Learner, Lesson, Method
from keepsight.learning.trainer import Trainer


def describe(
    project: Path,
    scenario: str,
    name: str,
    tuning: str,
    bindings: Sequence[str],
    facts: Facts,
) -> tuple[Checkpoint, ViewRequest]:
    """The checkpoint before the first task, with settings but nothing learned, and the views it needs."""
    config = configuration.resolve(project / "gin", name, tuning, bindings, scenario)
    method = configuration.build(config)
    if method.needs_text and not facts.has_text:
        raise KeepsightError(f"{name} needs a text tower, and this backbone has none. Change one of the two.")
    if lacking := [change for change in facts.changes if change not in method.supports]:
        raise KeepsightError(f"{name} cannot {' or '.join(lacking)} classes, as this run needs. Choose another method.")
    with contextlib.chdir(project):  # as in a stage
        if strays := [file for file in method.files() if not (file.is_file() and _is_tracked(file))]:
            raise KeepsightError(f"{name} reads {brief(strays)}. That must be a file under gin/, so that DVC sees it.")
        try:
            method.check(facts.classes)
        except ValueError as error:
            raise KeepsightError(f"{type(method).__name__}: {error}.") from error
        files = {file.as_posix(): digest(file) for file in method.files()}
    template = method.prompt_template if isinstance(method, Method) and facts.has_text else None
    return Checkpoint(name, config, files, list(method.caveats)), replace(method.views(), template=template)


def _is_tracked(file: Path) -> bool:
    return file.parts[0] == "gin" and ".." not in file.parts


def load_method(folder: Path, backbone: Backbone, to_learn: bool = False) -> Learner[Any]:
    """The method in a checkpoint. It may change `backbone`, which is then its own."""
    checkpoint = Checkpoint.load(folder)
    method = configuration.build(checkpoint.config)
    method.attach(backbone)
    method.learned.to(backbone.device).requires_grad_(False).eval()
    if checkpoint.classes and not (to_learn and method.starts_over):
        try:
            state = safetensors.torch.load_file(folder / STATE_FILE)
        except SafetensorError as error:
            raise damaged(folder / STATE_FILE) from error
        method.known = tuple(checkpoint.classes)
        method.restore(state)
    return method


def start_task(layout: Layout, backbone: Backbone, plan: Plan, seed: int) -> Learner[Any]:
    """The method as the task before left it.

    Every task has its own random stream, so that a resumed run draws what an unbroken one would.
    """
    number, earlier = len(plan.tasks), [one for part in plan.tasks[:-1] for one in part.ids]
    if Checkpoint.load(layout.checkpoint(number - 1)).class_ids not in ([], earlier):
        raise KeepsightError(
            f"The checkpoint of task {number - 1} has learned other classes than the plan says. Run `keepsight run`."
        )
    set_seed(int(np.random.SeedSequence([seed, number]).generate_state(1)[0]))
    return load_method(layout.checkpoint(number - 1), backbone, to_learn=True)


def learn_task(method: Learner[Lesson], task: Lesson, layout: Layout, plan: Plan) -> None:
    """Teach `method` the plan's last task, and save that task's checkpoint."""
    number = len(plan.tasks)
    title, before, out = f"task {number}", Checkpoint.load(layout.checkpoint(number - 1)), layout.checkpoint(number)
    trainer = Trainer(title, method.learned)
    with torch.no_grad():  # `Trainer.fit` turns gradients on
        method.learn(task, trainer)
    method.known = tuple(name for part in plan.tasks for name in part.names)
    state = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in method.state().items()}
    if not all(tensor.isfinite().all() for tensor in state.values()):
        raise KeepsightError(f"The weights are no longer finite after {title}. Lower the learning rate.")
    write_bytes(out / STATE_FILE, content := safetensors.torch.save(state))
    passes = method.backbone.all_passes()
    training = {
        "steps": sum(len(losses) for losses in trainer.losses.values()),
        "image_passes": passes["image"],
        "text_passes": passes["text"],
        "trainable_parameters": trainer.trainable_parameters,
        "stored_bytes": len(content),
        "losses": trainer.losses,
        **({"log": trainer.log} if trainer.log else {}),
    }
    ids = [one for part in plan.tasks for one in part.ids]
    replace(before, classes=list(method.known), class_ids=ids, training=training).save(out)
