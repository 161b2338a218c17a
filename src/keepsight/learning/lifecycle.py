"""A method's life: described, loaded from a checkpoint, taught one task, and saved as the next."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from accelerate.utils import set_seed
from safetensors import SafetensorError

from keepsight.backbones.backbone import Backbone
from keepsight.errors import KeepsightError
from keepsight.learning import configuration
from keepsight.learning.checkpoint import STATE_FILE, Checkpoint
from keepsight.learning.inputs import Task
from keepsight.learning.method import Method
from keepsight.learning.trainer import Trainer
from keepsight.storage import damaged


def describe(project: Path, name: str, tuning: str, bindings: Sequence[str]) -> Checkpoint:
    """The checkpoint before the first task: a method's settings and code, with nothing learned."""
    config = configuration.resolve(project / "gin", name, tuning, bindings)
    caveats = list(configuration.build(config).caveats)
    return Checkpoint(name, config, configuration.code_digests(project / "src"), caveats)


def load_method(folder: Path, backbone: Backbone) -> Method:
    """The method in a checkpoint, ready to score. It may change `backbone`, which is then its own."""
    checkpoint = Checkpoint.load(folder)
    method = configuration.build(checkpoint.config)
    method.attach(backbone)
    method.learned.to(backbone.device).requires_grad_(False).eval()
    method.known = tuple(checkpoint.classes)
    if checkpoint.classes:
        try:
            state = safetensors.torch.load_file(folder / STATE_FILE, device=str(backbone.device))
        except SafetensorError as error:
            raise damaged(folder / STATE_FILE) from error
        method.restore(state)
    return method


def seed_task(seed: int, number: int) -> None:
    """Give every task its own stream, so that a resumed run draws what an unbroken one would."""
    set_seed(int(np.random.SeedSequence([seed, number]).generate_state(1)[0]))


def learn_task(method: Method, task: Task, title: str, before: Checkpoint, out: Path) -> None:
    """Teach `method` one task, and save it in `out`."""
    trainer = Trainer(title, method.learned)
    with torch.no_grad():  # `Trainer.fit` turns gradients on
        method.learn(task, trainer)
    method.known = task.seen.names
    state = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in method.state().items()}
    if not all(tensor.isfinite().all() for tensor in state.values()):
        raise KeepsightError(f"The weights are no longer finite after {title}. Lower the learning rate.")
    out.mkdir(parents=True, exist_ok=True)
    stored_bytes = (out / STATE_FILE).write_bytes(safetensors.torch.save(state))
    training = {
        "steps": sum(len(losses) for losses in trainer.losses.values()),
        "image_passes": method.backbone.passes["image"],
        "text_passes": method.backbone.passes["text"],
        "trainable_parameters": trainer.trainable_parameters,
        "stored_bytes": stored_bytes,
        "losses": trainer.losses,
    }
    replace(before, classes=list(method.known), training=training).save(out)
