"""The interface of a continual-learning method."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, TypeVar

import torch
from pydantic import AfterValidator
from torch import Tensor, nn
from torch.nn.functional import normalize

from keepsight.artifacts.facts import Change
from keepsight.artifacts.views import ViewRequest
from keepsight.backbones import second_tower
from keepsight.backbones.backbone import Backbone
from keepsight.errors import KeepsightError
from keepsight.learning.frozen_tags import blank_text, frozen_logits
from keepsight.learning.inputs import Classes, Images, Task
from keepsight.learning.scorer import CosineScorer, FeatureScorer
from keepsight.learning.trainer import Trainer

if TYPE_CHECKING:  # it imports SciPy, which a check of the settings does without
    from keepsight.learning.thresholds import Fitted


def _has_slot(template: str) -> str:
    if "{}" not in template:
        raise ValueError("a template needs {} where the class name goes")
    return template


Template = Annotated[str, AfterValidator(_has_slot)]
Lesson = TypeVar("Lesson")  # what a scenario gives a method to learn


@dataclass(kw_only=True, eq=False)
class Learner(ABC, Generic[Lesson]):
    """What the methods of all scenarios share.

    It is a dataclass whose fields are its gin settings. Their annotations are checked before a run.
    Every task gets a new object: `attach`, then `restore` from the last checkpoint, then `learn`
    and `state`. Scoring gets another, after `attach` and `restore`.
    """

    # Said in every summary and report: what a reader must know to compare this method with others.
    caveats: ClassVar[tuple[str, ...]] = ()

    needs_text: ClassVar[bool] = True  # False lets it run on a backbone that has no text tower
    starts_over: ClassVar[bool] = False  # True gives it all tasks so far as one, and no earlier state
    # A plan that needs another change is refused at once. "edit" says that the method may simply be taught all tasks
    # again, which suits one that takes no gradient step and leaves the text tower alone. It can then make any change.
    supports: ClassVar[Set[Change]] = frozenset({"add"})
    # True promises that its model does not depend on how the images were split into tasks. An edit then takes one.
    learns_in_any_order: ClassVar[bool] = False
    takes_unlabelled: ClassVar[bool] = False  # True if it learns from `Task.unlabelled`. Any other is refused those.
    # The matrices in its state whose rows stay as they are from task to task. A change stores only their new rows.
    lasting_rows: ClassVar[tuple[str, ...]] = ()
    # True promises that a step changes nothing but what `Trainer.fit` saves, so a killed task goes on from there.
    # It is not inherited, since a subclass may keep more. Any other method starts a killed task afresh.
    resumes: ClassVar[bool] = False

    # Under `tuning: auto`, a task with fewer training images than this takes the `small` settings.
    few_images: ClassVar[int] = 1000
    # The settings that only `learn` reads, and that may therefore follow the size of each task.
    training_settings: ClassVar[Set[str]] = frozenset(
        {"epochs", "batch_size", "lr", "warmup_steps", "milestones", "weight_decay"}
    )
    # `tuning: auto` sets it: training settings, by the least number of images that a task needs to take them.
    by_task_size: dict[int, dict[str, Any]] | None = None

    def check(self, classes: Sequence[str]) -> None:
        """Before any long work: raise ValueError for settings that do not fit each other, or the classes to come."""

    def trains_image_tower(self) -> bool:
        """Whether gradients pass through it. A task then needs its images, and not their frozen features alone."""
        return False

    def by_dataset(self) -> dict[str, dict[str, Any]]:
        """Training settings that a preset has given for named datasets. The core applies them before `learn`."""
        return {}

    def files(self) -> list[Path]:
        """Files under gin/ that the method reads, so that a change in one retrains."""
        return []

    def views(self) -> ViewRequest:
        """Changed copies of the training images, whose frozen features each task should bring."""
        return ViewRequest([])

    def attach(self, backbone: Backbone) -> None:
        """Build the method's parts. Whatever goes into `self.learned` is saved and restored."""
        self.backbone = backbone
        self.learned: Any = nn.Module()
        self.known: tuple[str, ...] = ()  # the classes of all finished tasks, in label order

    @abstractmethod
    def learn(self, task: Lesson, trainer: Trainer) -> None:
        """Learn one task."""

    def state(self) -> dict[str, Tensor]:
        """All that has been learned, and nothing that the backbone already holds."""
        return dict(self.learned.state_dict())

    def restore(self, state: dict[str, Tensor]) -> None:
        """Undo `state`. Buffers and parameters take their saved sizes, so they may grow from task to task."""
        for name, buffer in self.learned.named_buffers():
            buffer.resize_(state[name].shape)
        for name, parameter in self.learned.named_parameters():
            if name in state and parameter.shape != state[name].shape:
                parameter.data = parameter.new_empty(state[name].shape)
        self.learned.load_state_dict(state)


@dataclass(kw_only=True, eq=False)
class Method(Learner[Task]):
    """Learns classes, and scores images against any list of class names."""

    prompt_template: Template | None = None  # for learned classes; None keeps the dataset's prompts

    @abstractmethod
    def learn(self, task: Task, trainer: Trainer) -> None:
        """Learn one task."""

    def score(self, images: Images, classes: Classes) -> Tensor:
        """-> [N, C], higher for a likelier class. By default, cosines through the towers as they now are."""
        return cosines(self.backbone.encode_images(images.blobs), self.backbone.encode_classes(classes.prompts))

    def softmax_factor(self, classes: Classes) -> float | None:
        """The factor under which a softmax of `score` gives probabilities. None if there is no such factor."""
        return self.backbone.info.logit_scale if type(self).score is Method.score else None

    def falls_back_on_texts(self) -> bool:
        """True if one unseen name makes `score` answer by the texts for the learned names too."""
        return False

    def labels_of(self, names: Sequence[str]) -> list[list[int]]:
        """Each name's labels: none if it is unseen, and several where two datasets have a class of that name.

        A list that starts with the learned classes in their order keeps equal names apart, as X-TAIL asks.
        """
        if tuple(names[: len(self.known)]) == self.known:
            return [[label] if label < len(self.known) else [] for label in range(len(names))]
        labels: dict[str, list[int]] = {}
        for label, name in enumerate(self.known):
            labels.setdefault(name.casefold(), []).append(label)
        return [labels.get(name.casefold(), []) for name in names]

    def frozen_texts(self, classes: Classes) -> Tensor:
        """-> [C, D], unit. For a method that leaves the text tower as it is."""
        if self.prompt_template is None or classes.frozen_fits or not self.backbone.info.has_text:
            return classes.frozen
        return self.backbone.encode_classes(classes.prompts)

    def second_features(self, images: Images) -> Tensor:
        """-> [N, 3, width], on the CPU: a second tower's output, and the range and spread of its patch tokens."""
        return second_tower.parted(images.inner(), self.backbone.info.second_width)[1]

    def scorer(self, classes: Classes) -> nn.Module | None:
        """`score` as one module, from uint8 pixels [B, 3, H, W] to [B, C]. None if the method has no such form."""
        if type(self).score is not Method.score:
            return None
        return CosineScorer(self.backbone, self.learned, self.backbone.encode_classes(classes.prompts))

    def feature_scorer(self, classes: Classes) -> nn.Module:
        """The `scorer` of a method whose `score` reads only frozen features."""
        return FeatureScorer(self.backbone, self.learned, lambda images: self.score(images, classes))

    def has_fixed_towers(self) -> bool:
        """True promises that `score` never changes or switches the towers. An image is then encoded only once."""
        return type(self).score is Method.score

    def as_tested(self, images: Images) -> Images:
        """The scored images of the learned classes, as the method's published protocol presents them."""
        return images

    def attention(self, images: Images) -> Tensor | None:
        """-> [N, layers, patches]. A method that gives maps gets its attention drift measured and drawn."""
        return None

    def router_use(self) -> dict[str, list[float]]:
        """By expert, its mean weight in each image block over the images scored since the last call."""
        return {}


@dataclass(kw_only=True, eq=False)
class MultiLabelMethod(Method):
    """Also says which of the classes an image shows. A task's `labels` are 0 or 1, [N, new classes]."""

    # True promises that later tasks leave a class's `presence` as it is. Each class is then scored only once.
    keeps_old_scores: ClassVar[bool] = False
    # True promises that `learn` heeds `task.checked`. Any other method gets only images with all new classes checked.
    takes_unchecked: ClassVar[bool] = False

    def attach(self, backbone: Backbone) -> None:
        super().attach(backbone)
        # The core sets these two for a tagger. With the papers' protocol and its fixed rule, both stay None.
        self.blank_text: Tensor | None = None
        self.fitted: Fitted | None = None

    @abstractmethod
    def presence(self, images: Images, classes: Classes) -> Tensor:
        """-> logits [N, C]. The papers' rule takes sigmoid(logit / temperature). A tagger calibrates them instead."""

    def temperature(self) -> float:
        return 1.0

    def left_out_presence(self, task: Task) -> Tensor | None:
        """After `learn`: logits [N, new] that are about right, each as if that image's group had not been learned.

        With None, the method is taught again without some of the images, so that thresholds can be fitted on those.
        """
        return None

    def presence_scorer(self, classes: Classes) -> nn.Module | None:
        """`presence` as one module, from uint8 pixels [B, 3, H, W] to [B, C]. None if the method has no such form."""
        return None

    def frozen_presence_scorer(self, classes: Classes) -> nn.Module:
        """The `presence_scorer` of a method whose `presence` reads only frozen features."""
        return FeatureScorer(self.backbone, self.learned, lambda images: self.presence(images, classes))

    def frozen_presence(self, features: Tensor, texts: Tensor) -> Tensor:
        """The frozen model's logits [N, C], for a method that leaves the text tower as it is.

        Names compete in a softmax only under the papers' protocol, and only where there are several.
        """
        scale = self.backbone.info.logit_scale
        if self.blank_text is None and len(texts) > 1:
            return softmax_logits(scale * cosines(features, texts))
        blank = blank_text(self.backbone) if self.blank_text is None else self.blank_text
        return frozen_logits(features, texts, blank, scale)

    def learned_or_frozen(self, images: Images, classes: Classes, learned: Callable[[list[int]], Tensor]) -> Tensor:
        """A `presence` in which `learned` scores known classes by their places, and the frozen model any other name."""
        places = self.places_of(classes.names)
        logits = torch.empty(len(images), len(classes), device=self.backbone.device)
        if None in places:  # tempering is to leave the frozen model's probability alone
            logits = self.temperature() * self.frozen_presence(images.frozen, classes.frozen)
        if known := [place for place in places if place is not None]:
            logits[:, [place is not None for place in places]] = learned(known)
        return logits

    def places_of(self, names: Sequence[str]) -> list[int | None]:
        """Each name's place among the known classes, whatever its letter case, or None."""
        exact = {name: place for place, name in enumerate(self.known)}
        folded = {name.casefold(): place for name, place in exact.items()}
        return [exact.get(name, folded.get(name.casefold())) for name in names]


def required_factor(method: Method, classes: Classes) -> float:
    if (factor := method.softmax_factor(classes)) is None:
        raise KeepsightError(f"{type(method).__name__} gives no probabilities. Define its `softmax_factor`.")
    return factor


def cosines(images: Tensor, texts: Tensor) -> Tensor:
    """[N, D], [C, D] -> [N, C]."""
    return normalize(images, dim=1) @ normalize(texts, dim=1).T


def softmax_logits(scores: Tensor) -> Tensor:
    """[N, C] -> [N, C], whose sigmoid is the softmax over the classes. One class alone has no rival, and gets 0."""
    if scores.shape[1] == 1:
        return torch.zeros_like(scores)
    logs = scores.log_softmax(1)
    is_top = torch.arange(scores.shape[1], device=scores.device) == logs.argmax(1, keepdim=True)
    # log(1 - p). Only the top class can have more than a half, where the subtraction would lose its digits.
    rest_of_top = logs.masked_fill(is_top, -torch.inf).logsumexp(1, keepdim=True)
    return logs - torch.where(is_top, rest_of_top, (-logs.exp().clamp(max=0.5)).log1p())
