"""scikit-learn's logistic regression on frozen features. See docs/methods/baselines.md."""

import random
import warnings
from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import ClassVar, Literal

import gin
import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import normalize

from keepsight.artifacts.facts import Change
from keepsight.backbones.backbone import Backbone
from keepsight.errors import KeepsightError
from keepsight.learning.inputs import Images, Task
from keepsight.learning.trainer import Trainer
from keepsight.methods.parts.heads import FrozenHeadMethod
from keepsight.metrics.arrays import Array

_MOST_ITERATIONS = 1000


@gin.configurable
@dataclass(kw_only=True, eq=False)
class LinearProbe(FrozenHeadMethod):
    supports: ClassVar[Set[Change]] = frozenset({"add", "revisit", "edit"})
    learns_in_any_order: ClassVar[bool] = True
    lasting_rows: ClassVar[tuple[str, ...]] = ("rows",)

    # gin/linear-probe.gin says what each means.
    towers: Literal["all", "first", "second"]
    balanced: bool
    usual_c: PositiveFloat
    searched_cs: list[PositiveFloat]
    folds: PositiveInt

    def check(self, classes: Sequence[str]) -> None:
        if self.folds < 2:
            raise ValueError("folds must be at least 2. Bind 'searched_cs = []' to search nothing")

    def attach(self, backbone: Backbone) -> None:
        super().attach(backbone)
        if self.towers == "second" and not backbone.info.second_width:
            raise KeepsightError(f"{backbone.info.name} has no second tower. Bind \"towers = 'all'\".")
        self.rows, self.labels = torch.empty(0), torch.empty(0, dtype=torch.long)
        self.weights, self.offsets = torch.empty(0), torch.empty(0)  # [width, C] and [C]

    def features(self, images: Images) -> Tensor:
        if self.towers == "all":
            return self.unit_outputs(images)
        return normalize(images.frozen.cpu() if self.towers == "first" else self.second_features(images)[:, 0], dim=1)

    def learn(self, task: Task, trainer: Trainer) -> None:
        """It keeps every image's features, and fits all of them again."""
        self.rows = torch.cat([self.rows, self.features(task.images)])
        self.labels = torch.cat([self.labels, task.labels])
        if len(task.seen) == 1:
            self.weights, self.offsets = torch.zeros(self.rows.shape[1], 1), torch.zeros(1)
            return
        order = self.rows.sum(1).argsort(stable=True)  # the folds are the same in whatever order the images came
        rows, labels = self.rows[order].double().numpy(), self.labels[order].numpy()
        centre, spread = rows.mean(0), max(rows.std(0).mean(), 1e-12)
        trainer.log["c"], weights, offsets = self.regression((rows - centre) / spread, labels)
        self.weights = torch.from_numpy(weights / spread).float().contiguous()
        self.offsets = torch.from_numpy(offsets - centre @ weights / spread).float()

    def regression(self, x: Array, labels: Array) -> tuple[float, Array, Array]:
        """-> the C that it took, the weights [width, classes] and the offsets [classes]."""
        stream = random.getstate()  # importing scikit-learn draws from it, and only learning should wait for that
        from sklearn.linear_model import LogisticRegression
        from sklearn.model_selection import GridSearchCV

        random.setstate(stream)
        weighting = "balanced" if self.balanced else None
        model = LogisticRegression(C=self.usual_c, class_weight=weighting, max_iter=_MOST_ITERATIONS, random_state=0)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The number of unique classes")  # as it is with one image a class
            if self.searched_cs and np.bincount(labels).min() >= self.folds:
                grid = {"C": sorted(self.searched_cs, key=lambda c: abs(np.log(c / self.usual_c)))}  # for ties
                model = GridSearchCV(model, grid, scoring="balanced_accuracy", cv=self.folds).fit(x, labels)
                model = model.best_estimator_
            else:
                model.fit(x, labels)
        weights, offsets = model.coef_.T, model.intercept_
        if len(offsets) == 1:  # of two classes, scikit-learn scores only the second
            weights, offsets = np.pad(weights, ((0, 0), (1, 0))), np.pad(offsets, (1, 0))
        return float(model.C), weights, offsets

    def head_scores(self, images: Images) -> Tensor:
        return self.features(images) @ self.weights + self.offsets

    def state(self) -> dict[str, Tensor]:
        return {"rows": self.rows, "labels": self.labels, "weights": self.weights, "offsets": self.offsets}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.rows, self.labels = state["rows"], state["labels"]
        self.weights, self.offsets = state["weights"], state["offsets"]
