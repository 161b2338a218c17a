"""The work of one run: counts from the datasets' cards, and a rough time. `use` and `study` both say it."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from keepsight.artifacts.layout import Layout
from keepsight.artifacts.store import Card
from keepsight.artifacts.views import ViewRequest
from keepsight.backbones.names import resolve
from keepsight.commands.project import backbone_costs
from keepsight.commands.project.method_notes import noted
from keepsight.commands.project.revisions import Timing
from keepsight.data.sampling import HELD_OUT_SHARE, scored_shots
from keepsight.learning.own_code import OwnCode
from keepsight.params import Params
from keepsight.scenarios.parts.task_sizes import task_images

SECONDS_A_TASK = 2.0  # of loading, saving and hashing
SECONDS_A_STEP = 0.05  # of a gradient step, besides its passes through the image tower
BACKWARD = 3  # a training pass, in frozen passes
FROZEN_BACKWARD = 2  # the same through a language model, whose weights get no gradients
TEXT_TOKENS = 20  # of a prompt with its caption or answer
WRITING = 4  # a text, token by token, in passes that read it
CAPTIONS = 5  # of an image, as in COCO and Flickr8k


@dataclass(frozen=True)
class Work:
    """One run's. The counts are in images, and are upper bounds where an image has several labels."""

    kind: str
    tasks: int
    trained: int
    scored: int  # over all tasks
    shared: dict[str, int]  # frozen passes, by what another run must have in common to reuse them
    passes: int  # frozen passes that take as long as its own work in the towers
    seconds_a_pass: float
    steps: int
    is_guess: bool  # True for a backbone whose size is not known, so that a common one stands in for it

    @property
    def images(self) -> int:
        return self.trained + self.scored

    def seconds(self, timings: Sequence[Timing] = ()) -> float:
        """Without the shared passes. From the latest timed run of this kind, or else from the machine's speed."""
        for timing in reversed(timings):
            if timing.kind == self.kind:
                return timing.total * self.images / timing.images + SECONDS_A_TASK * self.tasks / 2
        return SECONDS_A_TASK * (self.tasks + 1) + SECONDS_A_STEP * self.steps + self.passes * self.seconds_a_pass


@dataclass(frozen=True)
class _Effort:
    """What a method does in all its tasks."""

    views: ViewRequest
    epochs: int  # of the last task
    examples: int  # that its gradient steps take, with each epoch counting again
    steps: int
    on_pixels: bool  # False for a method on frozen features


def work_of(layout: Layout, params: Params) -> Work:
    cards = {name: Card.load(layout.data / name) for name in params.datasets}
    sizes, has_captions = task_images(params, cards), cards[params.downstream].kind == "captions"
    question = "effort", sizes, has_captions, params.fits_thresholds
    effort = noted(layout, params, question, _Effort, lambda: _effort(layout, params, sizes, has_captions))
    source = resolve(params.backbone, layout.pipeline / "backbones.yaml")
    known = backbone_costs.size_of(source)
    size = known or (backbone_costs.SMALL_CAPTIONER if source.generates else backbone_costs.VIT_B16)
    seconds_a_pass = backbone_costs.image_seconds(size, params.image_size, params.precision)
    # The language model's pass, in those of the image tower. It is 0 for a backbone that classifies.
    reading = backbone_costs.language_seconds(size, TEXT_TOKENS, params.precision) / seconds_a_pass
    frozen_answer = 1 + WRITING * reading

    model = [params.scenario, params.backbone, params.image_size, params.precision, params.rendering]
    shared = {}
    trained = tested = upstream = 0
    for name, card in cards.items():
        sample = [*model, params.sample_seed, name]
        if name in params.upstream:
            count = _upstream_images(card, params)
            upstream += count
            shared[repr([*sample, params.test_shots, params.upstream_budget])] = round(count * frozen_answer)
            continue
        train_count, test_count = _learned_images(card, params)
        trained += train_count
        tested += test_count
        viewed = min(train_count, _taken(card, "train", effort.views.images_per_class))
        shared[repr([*sample, params.scored_on, test_count, "scored"])] = round(test_count * frozen_answer)
        draw = [*sample, params.scored_on, params.shots, params.shots_seed]
        shared[repr(draw)] = train_count
        shared[repr([*draw, effort.views])] = viewed * len(effort.views.views)

    tasks = params.task_count
    if source.generates:  # it answers for every topic after every task
        tested *= tasks
    elif params.score_after == "every":  # each time, the classes of all tasks so far
        tested = tested * (tasks + 1) // 2
    scored = upstream * tasks + tested
    if source.generates:
        passes = round(reading * (FROZEN_BACKWARD * effort.examples + WRITING * scored))
    else:
        passes = BACKWARD * effort.examples + scored if effort.on_pixels else 0
    kind = " ".join(map(str, [*model, params.method, params.tuning, effort.epochs]))
    return Work(kind, tasks, trained, scored, shared, passes, seconds_a_pass, effort.steps, known is None)


def _effort(layout: Layout, params: Params, sizes: Sequence[int], has_captions: bool) -> _Effort:
    """A method says nothing of its cost, so this goes by the usual names of its settings."""
    from keepsight.learning import configuration, tuning  # they import torch

    with OwnCode(layout.root / "src").active():
        gin = layout.root / "gin"
        method: Any = configuration.build(
            configuration.resolve(gin, params.method, params.tuning, params.all_bindings, params.scenario, sizes[0])
        )
        modules = [sys.modules.get(base.__module__) for base in type(method).__mro__]
        on_pixels = method.trains_image_tower() or any(hasattr(module, "PixelExamples") for module in modules)
        views = method.views()
    epochs = examples = steps = 0
    for task in range(len(sizes)):
        images = sum(sizes[: task + 1]) if method.starts_over else sizes[task]
        tuning.follow_size(method, images)
        settings = {name: value for name, value in vars(method).items() if isinstance(value, int)}
        epochs = sum(value for name, value in settings.items() if name.startswith("epochs"))
        epochs *= settings.get("passes_per_epoch", 1)
        an_epoch = images * (CAPTIONS if has_captions and settings.get("all_captions") else 1)
        examples += epochs * an_epoch
        steps += epochs * math.ceil(an_epoch / (settings.get("batch_size") or 64))
    if params.fits_thresholds:  # it is taught again on each half of the photos
        examples, steps = 2 * examples, 2 * steps
    return _Effort(views, epochs, examples, steps, on_pixels and examples > 0)


def _upstream_images(card: Card, params: Params) -> int:
    if params.upstream_budget:
        return min(_taken(card, "test", None), params.upstream_budget)
    return _taken(card, "test", params.test_shots)


def _learned_images(card: Card, params: Params) -> tuple[int, int]:
    """How many of a dataset's images are trained on, and how many are scored."""
    most_scored = scored_shots(params.shots, params.test_shots, params.scored_on)
    if params.scored_on == "validation" and "val" not in card.counts:
        trained = _taken(card, "train", params.shots, 1 - HELD_OUT_SHARE)
        return trained, _taken(card, "train", most_scored, HELD_OUT_SHARE)
    split = "test" if params.scored_on == "test" else "val"
    return _taken(card, "train", params.shots), _taken(card, split, most_scored)


def _taken(card: Card, split: str, shots: int | None, share: float = 1) -> int:
    counts = [round(count * share) for count in card.counts.get(split, ())]
    return min(card.size(split), sum(min(count, shots or count) for count in counts))
