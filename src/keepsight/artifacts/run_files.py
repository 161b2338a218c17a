"""What a run has made after its last evaluation. A scenario's scores and report rest on this alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from keepsight.artifacts import class_texts
from keepsight.artifacts.backbone_info import BackboneInfo
from keepsight.artifacts.checkpoint import Checkpoint
from keepsight.artifacts.datasets import Datasets
from keepsight.artifacts.plan_files import Part, Plan
from keepsight.artifacts.predictions import Evaluation
from keepsight.artifacts.selected import Selected
from keepsight.metrics.arrays import Array


@dataclass(frozen=True)
class RunFiles:
    datasets: Datasets
    backbone: BackboneInfo
    plan: Plan  # of the last evaluation
    trained: list[Part]  # the tasks, with the corrections of their training images
    checkpoint_folders: list[Path]  # after each task
    evaluation_folders: list[Path]
    model: Path  # the last checkpoint, with its weights
    strangers: Sequence[str] = ()  # the datasets of photos that belong to no class

    @cached_property
    def checkpoints(self) -> list[Checkpoint]:
        return [Checkpoint.load(folder) for folder in self.checkpoint_folders]

    @cached_property
    def evaluations(self) -> list[Evaluation]:
        return [Evaluation.load(folder) for folder in self.evaluation_folders]

    def training_images(self) -> Selected:
        return Selected.of(self.datasets, "training", self.trained)

    def scored_images(self) -> Selected:
        return Selected.of(self.datasets, "scored", self.plan.tasks)

    @cached_property
    def own_ids(self) -> list[str]:
        """The user's id of each learned class."""
        found = []
        for part in self.plan.tasks:
            stored = self.datasets.shards(part.dataset).own_ids
            found += part.own_ids or [stored[label] for label in part.labels]
        return found

    def texts(self, *others: Part) -> Array:
        """-> [C, D]: the frozen text features of the learned classes, and then those of other parts."""
        tasks = self.plan.tasks
        found = [self.datasets.features(part.dataset, "scored").texts[part.labels] for part in (*tasks, *others)]
        if any(part.renamed for part in tasks):
            found[: len(tasks)] = [class_texts.load(self.evaluation_folders[-1])]
        return np.concatenate(found)
