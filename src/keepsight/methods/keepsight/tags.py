"""Our own method for tags: each is a kernel fit to what the texts get wrong. See docs/methods/keepsight.md."""

from collections.abc import Set
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import gin
import torch
from pydantic import NonNegativeFloat, NonNegativeInt
from torch import Tensor, nn

from keepsight.artifacts.facts import Change
from keepsight.artifacts.marks import ABSENT, PRESENT, UNMENTIONED, rarest
from keepsight.data.sampling import fair_share
from keepsight.learning.calibration import Calibration
from keepsight.learning.frozen_tags import blank_text, frozen_logits
from keepsight.learning.inputs import Classes, Images, Task
from keepsight.learning.kernel import Kernel
from keepsight.learning.method import MultiLabelMethod, cosines
from keepsight.learning.trainer import Trainer
from keepsight.methods.keepsight.kernel_method import KernelMethod
from keepsight.methods.keepsight.masked import MaskedRegression
from keepsight.methods.keepsight.memory import shuffled
from keepsight.methods.parts.heads import in_parts

_LEAST_TYPICAL_ROWS = 8
_LEAST_SPREAD = 1.5  # of the logits of a tag's photos. A few alike ones would make it seem narrower than it is.


@gin.configurable
@dataclass(kw_only=True, eq=False)
class KeepsightTags(KernelMethod, MultiLabelMethod):
    caveats: ClassVar[tuple[str, ...]] = (
        "This method leaves the towers untouched, so a name that it has not learned gets the frozen model's answer.",
    )
    supports: ClassVar[Set[Change]] = frozenset({"add", "edit"})
    starts_over: ClassVar[bool] = True
    takes_unchecked: ClassVar[bool] = True
    lasting_rows: ClassVar[tuple[str, ...]] = ("features",)

    # gin/multi_label/keepsight.gin says what each means.
    kernel_weight: NonNegativeFloat
    enough_absent: NonNegativeInt
    contrast_margin: NonNegativeFloat

    def learn(self, task: Task, trainer: Trainer) -> None:
        assert task.marks is not None
        assert task.groups is not None
        rows = self.kept_rows(task)
        images, marks = task.images[rows], task.marks[rows]
        depths = self.depths(images)
        # The first tag's photos set the kernel's width, so that those of a later tag change no other.
        typical = marks[:, 0] >= ABSENT
        self.parts = {
            "features": torch.cat(depths, dim=1).half(),
            "widths": torch.tensor([x.shape[1] for x in depths]),
            "typical": typical if typical.sum() >= _LEAST_TYPICAL_ROWS else torch.ones_like(typical),
            "texts": self.frozen_texts(task.seen).cpu(),
            "blank": blank_text(self.backbone) if self.blank_text is None else self.blank_text,
        }
        regression = MaskedRegression(self.kernel.gram(), self.ridge, task.groups[rows])
        by_text = self.text_logits(images, self.parts["texts"])
        contrasts = self.contrasts(marks)
        if contrasts.any():  # those that look like the tag's own photos when left out stay unchecked
            first_guess = self.fit(regression, by_text, marks.masked_fill(contrasts, ABSENT))
            contrasts &= first_guess < self.limits(first_guess, marks)
        left_out = self.fit(regression, by_text, marks.masked_fill(contrasts, ABSENT))
        self.left_out = rows, left_out
        trainer.log["rows"] = len(rows)

    def fit(self, regression: MaskedRegression, by_text: Tensor, marks: Tensor) -> Tensor:
        """-> each row's logits [N, C] under the fit to all rows outside its group."""
        calibration = Calibration.fit(by_text.numpy(), marks.numpy())
        prior = torch.from_numpy(calibration(by_text.numpy()))
        coefficients, corrections = regression.solve((marks == PRESENT).float() - prior.sigmoid(), marks >= ABSENT)
        self.parts["coefficients"] = self.kernel_weight * coefficients
        self.parts |= {name: torch.from_numpy(array) for name, array in vars(calibration).items()}
        return prior + self.kernel_weight * corrections

    def contrasts(self, marks: Tensor) -> Tensor:
        """For each tag that is absent from few photos, some earlier ones to set it against. -> bool [N, C].

        A batch that was gathered for a new tag says little about all other photos, which would then get the tag too.
        """
        chosen, order = torch.zeros_like(marks, dtype=torch.bool), shuffled(self.parts["features"])
        for tag, column in enumerate(marks.T):
            shown = int((column == PRESENT).sum())
            wanted = max(self.enough_absent, shown) - int((column == ABSENT).sum())
            if self.enough_absent and shown and wanted > 0:
                is_earlier = (column[order] == UNMENTIONED) & (order < (column >= ABSENT).nonzero().max())
                chosen[order[is_earlier][:wanted], tag] = True
        return chosen

    def limits(self, logits: Tensor, marks: Tensor) -> Tensor:
        """-> [C]: the logit below which a photo is clearly unlike those that show the tag."""
        shown = logits.masked_fill(marks != PRESENT, torch.nan)
        spread = (shown - shown.nanmean(0)).square().nanmean(0).sqrt()
        return shown.nanmean(0) - self.contrast_margin * spread.clamp(min=_LEAST_SPREAD)

    def kept_rows(self, task: Task) -> Tensor:
        """All photos, or as many as the capacity allows. Those of the commonest tags go first."""
        assert task.marks is not None
        if len(task.images) <= self.capacity:
            return torch.arange(len(task.images))
        order = shuffled(task.images.frozen.cpu())
        strata = torch.from_numpy(rarest(task.marks.numpy()))[order]
        share = fair_share(strata.bincount().tolist(), self.capacity)
        return torch.cat([order[strata == stratum][:share] for stratum in strata.unique()]).sort().values

    def left_out_presence(self, task: Task) -> Tensor:
        assert task.groups is not None
        rows, logits = self.left_out
        found = torch.full(task.labels.shape, torch.nan)
        found[rows] = logits
        if len(unlearned := (~torch.isin(task.groups, task.groups[rows])).nonzero().flatten()):
            found[unlearned] = self.presence(task.images[unlearned], task.seen)
        return found

    @cached_property
    def kernel(self) -> Kernel:
        features, widths, typical = self.parts["features"], self.parts["widths"].tolist(), self.parts["typical"]
        return Kernel(features, widths, self.shapes(len(widths)), typical, levelling=self.levelling)

    def text_logits(self, images: Images, texts: Tensor) -> Tensor:
        return frozen_logits(images.frozen.cpu(), texts, self.parts["blank"], self.backbone.info.logit_scale)

    def learned_logits(self, images: Images) -> Tensor:
        """-> [B, C], for the tags in `self.known`."""
        prior = self.parts["slopes"] * self.text_logits(images, self.parts["texts"]) + self.parts["offsets"]
        return prior + self.kernel(torch.cat(self.depths(images), dim=1)) @ self.parts["coefficients"]

    def presence(self, images: Images, classes: Classes) -> Tensor:
        logits = torch.cat([self.learned_logits(part) for part in in_parts(images)])
        if classes.names == self.known:
            return logits
        places = self.places_of(classes.names)
        columns = [len(self.known) + column if place is None else place for column, place in enumerate(places)]
        return torch.cat([logits, self.text_logits(images, classes.frozen)], dim=1)[:, columns]

    def presence_scorer(self, classes: Classes) -> nn.Module:
        return self.frozen_presence_scorer(classes)

    def score(self, images: Images, classes: Classes) -> Tensor:
        return cosines(images.frozen, classes.frozen)

    def state(self) -> dict[str, Tensor]:
        return self.parts

    def restore(self, state: dict[str, Tensor]) -> None:
        self.parts = state
