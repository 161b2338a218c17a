"""The measurements of DFA-MoE: one step, and a whole run."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from keepsight.artifacts.checkpoint import STATE_FILE, Checkpoint
from keepsight.artifacts.features import Features
from keepsight.artifacts.plan_files import Plan, evaluate_file
from keepsight.artifacts.shards import Shards
from keepsight.commands.bench.plain import PlainClip
from keepsight.commands.bench.plain_moe import PlainMoe
from keepsight.commands.bench.timing import GRADIENT_TOLERANCE, TIMED_STEPS, Row, agreed, difference, speedup, timed
from keepsight.commands.bench.workload import Workload
from keepsight.distributed.device import device, strict
from keepsight.learning import configuration
from keepsight.learning.core import Core
from keepsight.learning.inputs import Classes, Images, PixelExamples, Task, fill
from keepsight.learning.trainer import Trainer, total_of
from keepsight.methods.dfa_moe import DfaMoe
from keepsight.scenarios.parts.reading import Reader

# The plain loop takes one step a batch, on images as they are. Both sides must do the same work.
SAME_WORK = ["extra_step = False", "augmentation = []", "crop_test_images = False"]


class Stepping:
    """One batch, and DFA-MoE on both sides, for `steps` steps of stage B."""

    def __init__(self, load: Workload, steps: int) -> None:
        self._load, self.batch, count = load, load.sizes.step_batch, load.sizes.step_classes
        self.data, nothing = load.dataset("stepped", count, self.batch // count, 1), torch.empty(self.batch, 0)
        labels = torch.tensor([label for _, label in self.data.train])
        images = Images(Shards(load.layout.shards(self.data.name)).blobs("train", np.arange(self.batch)), nothing)
        bindings = [*SAME_WORK, f"batch_size = {self.batch}", f"epochs_b = {steps}"]
        self._config = configuration.resolve(load.layout.root / "gin", "dfa-moe", bindings=bindings)
        self._settings = cast(DfaMoe, configuration.build(self._config))
        names = tuple(self.data.classes)
        classes = Classes(names, fill([str(self._settings.prompt_template)], names), nothing[:count])
        self.task = Task(images, labels, classes, 0, nothing, nothing)

    def ours(self, precision: str) -> Any:
        method = configuration.build(self._config)
        method.attach(self._load.backbone(precision))
        method.learned.to(device()).requires_grad_(False).eval()
        return method

    def theirs(self, precision: str, compiled: bool = False) -> PlainMoe:
        return PlainMoe(PlainClip(self._load.plain_name, precision), self._settings, compiled)

    def examples(self, method: Any) -> PixelExamples:
        return PixelExamples(method.backbone, self.task.images, self.task.labels)

    def gradients_apart(self) -> float:
        """On one image of each class, in float32, with no dropout or gate noise. Sides that disagree are refused."""
        method, moe, labels = self.ours("float32"), self.theirs("float32"), self.task.labels.tolist()
        few = [labels.index(label) for label in range(len(self.data.classes))]
        for parameter in method.learned.parameters():  # at their start of 0, the experts would agree with anything
            parameter += 0.02 * torch.randn_like(parameter)
        moe.learned.load_state_dict(dict(method.learned.named_parameters()))
        pixels, truth = self.examples(method)[torch.tensor(few)]
        batch = next(moe.clip.batches([self.data.train[row] for row in few]))
        with strict():
            ours = partial(method.stage_b_loss, self.task.new, pixels, truth.to(device()))
            found = _gradient(method.learned, lambda: total_of(ours()))
            wanted = _gradient(moe.learned, lambda: moe.loss(*batch, self.data.classes, stage_b=True))
        return agreed(float((found - wanted).norm() / wanted.norm()), GRADIENT_TOLERANCE, "a step's gradients")


def train_step_speedup(load: Workload) -> Row:
    work = Stepping(load, TIMED_STEPS)
    apart, method, data = work.gradients_apart(), work.ours(load.precision), work.data
    examples = work.examples(method)
    pixels, truth = examples[torch.arange(2)]
    method.stage_b_loss(work.task.new, pixels, truth.to(device()))  # to warm up
    seconds, _ = timed(lambda: method.stage_b(work.task, examples, Trainer("bench", method.learned)))

    def plain(precision: str) -> tuple[float, float]:
        moe = work.theirs(precision)
        moe.loss(*next(moe.clip.batches(data.train[:2])), data.classes, stage_b=False)
        spent, _ = timed(lambda: moe.epoch(data.train * TIMED_STEPS, data.classes, True, work.batch))
        return spent / TIMED_STEPS, apart

    workload = f"stage B at batch {work.batch}, with {len(data.classes)} classes; the mean of {TIMED_STEPS} steps"
    return speedup(load.precision, seconds / TIMED_STEPS, plain, workload, load.also_float32)


def sequence_speedup(load: Workload) -> Row:
    sizes = load.sizes
    data = load.dataset("learned", 2 * sizes.tasks, sizes.shots, sizes.tasks * sizes.shots)
    other = load.dataset("upstream", sizes.classes, 0, sizes.scored)
    values: dict[str, Any] = {"upstream": [other.name], "upstream_budget": sizes.scored, "bindings": SAME_WORK}
    seconds, layout = load.whole_run("dfa-moe", data, sizes.tasks, **values)
    upstream = [other.test[number] for number in Features.load(layout.zero_shot(other.name)).ids]
    files = {"train": data.train, "test": data.test, "upstream": upstream}
    names = {"classes": data.classes, "prompts": [f"a photo of a {name}." for name in other.classes]}

    method: Any = Core.load(last := layout.checkpoint(sizes.tasks), load.backbone).method
    learned = {name: tensor for name, tensor in load_file(last / STATE_FILE).items() if not name.startswith("queue")}
    parts = Plan.load(evaluate_file(layout.plan, sizes.tasks)).tasks
    reader = Reader(layout.datasets(), "scored", method.backbone)
    with torch.no_grad():
        ours = method.score(reader.images(parts[:1]).images, reader.classes(parts).worded(method.prompt_template))

    def plain(precision: str) -> tuple[float, float]:
        spent, _ = load.plain_run("dfa_moe", precision, config=Checkpoint.load(last).config, **files, **names)
        moe = PlainMoe(PlainClip(load.plain_name, precision), method)
        moe.learned.load_state_dict(learned)  # the two sides draw other random numbers, and so learn other weights
        theirs = moe.clip.scores([one for one in data.test if one[1] < 2], moe.prompts(data.classes))
        return spent, difference(ours, theirs, load.precision, "the scores after the last task")

    workload = (
        f"{sizes.tasks} tasks, {len(data.train)} training and {len(data.test)} test images; "
        f"{len(upstream)} upstream images of {sizes.classes} classes after each task"
    )
    return speedup(load.precision, seconds, plain, workload, load.also_float32, stages=load.stage_seconds(layout))


def _gradient(learned: nn.Module, loss: Callable[[], Tensor]) -> Tensor:
    """Of every adapter's weights, as one vector."""
    parameters = list(learned.requires_grad_(True).parameters())
    return torch.cat([one.flatten() for one in torch.autograd.grad(loss(), parameters, materialize_grads=True)])
