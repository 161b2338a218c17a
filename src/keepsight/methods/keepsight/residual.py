"""Our own method: a kernel fit, at several depths, to what the texts get wrong. See docs/methods/keepsight.md."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, ClassVar

import gin
import torch
from pydantic import Field, FiniteFloat, NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn.functional import one_hot, pad

from keepsight.artifacts.facts import Change
from keepsight.backbones.backbone import Backbone
from keepsight.data.sampling import fair_share
from keepsight.learning.inputs import Classes, Images, Task
from keepsight.learning.kernel import Kernel, factorised, solution
from keepsight.learning.method import cosines
from keepsight.learning.trainer import Trainer
from keepsight.methods.keepsight import confidence
from keepsight.methods.keepsight.balance import RIDGE_POWER, Balance, log_sizes
from keepsight.methods.keepsight.confidence import Gaps
from keepsight.methods.keepsight.held_out import held_out_errors, held_out_folds
from keepsight.methods.keepsight.inbox import Solved, self_trained
from keepsight.methods.keepsight.kernel_method import KernelMethod
from keepsight.methods.keepsight.memory import Memory, Rows, shuffled
from keepsight.methods.keepsight.prior import Prior
from keepsight.methods.parts.clusters import group_sums
from keepsight.methods.parts.heads import FrozenHeadMethod, by_name, in_parts, is_learned
from keepsight.methods.parts.ridge import MOST_ROWS

NEUTRAL_SCORE = 0.4  # a best score above this speaks for a learned name, and one below it against
GUESS_DOUBT = 0.25  # guessed labels widen the scores more than they improve them, so the scale shrinks by up to this
_IMAGES_AT_ONCE = 4096


@gin.configurable
@dataclass(kw_only=True, eq=False)
class KeepsightResidual(KernelMethod, FrozenHeadMethod):
    caveats: ClassVar[tuple[str, ...]] = (
        "This method leaves the towers untouched. On a set with no learned name its answers are the frozen model's, "
        "so its SCR there is 0 by construction. The accuracies among all names have no such shortcut.",
    )
    supports: ClassVar[Set[Change]] = frozenset({"add", "revisit", "edit"})
    lasting_rows: ClassVar[tuple[str, ...]] = ("memory.features", "texts", "inbox")
    takes_unlabelled: ClassVar[bool] = True

    # gin/keepsight.gin says what each means.
    linear_prior: NonNegativeFloat
    softmax_prior: NonNegativeFloat
    softmax_scale: PositiveFloat
    text_bonus: NonNegativeFloat
    fit_trust: bool
    fit_scale: bool
    gate_text: NonNegativeFloat
    gate_score: NonNegativeFloat
    gate_strangeness: NonNegativeFloat
    gate_bias: FiniteFloat
    # A stored model that lacks these answers as it did.
    folds_by_content: bool = False
    usual_scale: tuple[PositiveFloat, NonNegativeFloat] = (8.0, 0.35)
    separation: NonNegativeFloat = 0.0
    balancing: Annotated[float, Field(ge=0, le=2)] = 0.0
    gate_margin: NonNegativeFloat = 0.0
    gate_growth: NonNegativeFloat = 1.0
    inbox_capacity: Annotated[int, Field(gt=0, le=MOST_ROWS)] = 2048
    inbox_share: Annotated[float, Field(ge=0, le=1)] = 0.8

    def attach(self, backbone: Backbone) -> None:
        super().attach(backbone)
        self.memory: Memory | None = None
        self.texts: Tensor | None = None

    def learn(self, task: Task, trainer: Trainer) -> None:
        """The task's images may be of new classes, of known ones, or of both."""
        self.widths = [x.shape[1] for x in self.depths(task.images[torch.arange(1)])]
        empty = Rows.of_images(torch.empty(0, sum(self.widths)))
        classes = self.memory.classes() if self.memory else []
        classes += [empty] * (len(task.seen) - len(classes))
        arriving = task.labels.argsort(stable=True).split(task.labels.bincount(minlength=len(classes)).tolist())
        share = fair_share([len(old) + len(new) for old, new in zip(classes, arriving, strict=True)], self.capacity)
        for label, positions in enumerate(arriving):
            for part in positions.split(_IMAGES_AT_ONCE) if len(positions) else ():
                new = Rows.of_images(torch.cat(self.depths(task.images[part]), dim=1))
                classes[label] = (classes[label] + new).merged(share, self.widths)
        texts = self.backbone.info.logit_scale * self.frozen_texts(task.seen).cpu()
        self.inbox = empty.features
        if task.unlabelled and len(classes) > 1:
            chosen = shuffled(task.unlabelled.frozen.cpu())[: self.inbox_capacity]
            self.inbox = torch.cat(self.depths(task.unlabelled[chosen]), dim=1).half()
            trainer.log["unlabelled"] = len(chosen)
        memory = Memory.of([rows.merged(share, self.widths) for rows in classes])
        self.fit(memory, texts)
        trainer.log |= {"trust_in_texts": float(self.prior.trust), "rows": len(memory.counts)}

    def fit(self, memory: Memory, texts: Tensor) -> None:
        """Solve again from the rows alone. texts [C, D] are times the logit scale, or [C, 0] with no text tower."""
        self.memory, self.texts = memory, texts
        vars(self).pop("kernel", None)
        outputs, labelled = memory.features[:, : texts.shape[1]].float(), len(memory.counts)
        self.prior = Prior.of(texts, outputs, memory.labels, self.fit_trust)
        logits, targets = self.prior.logits(outputs), one_hot(memory.labels, len(texts))
        counts = group_sums(memory.counts, memory.labels)
        sizes, gram = self.balancing * log_sizes(counts), self.kernel.gram()
        factor = factorised(gram[:labelled, :labelled], self.ridge * (RIDGE_POWER * sizes[memory.labels]).exp())
        coefficients = solution(factor, targets - self.prior_mean(logits))
        self.gaps, self.balance = Gaps.of(gram[:labelled, :labelled], memory), Balance.of(sizes)
        usual = self.usual_scale[0] * (len(texts) / 10) ** self.usual_scale[1]
        self.coefficients, self.scale = coefficients.float().contiguous(), torch.tensor(usual)
        if self.fit_scale and (folds := held_out_folds(memory, self.folds_by_content)):
            rows = torch.cat(folds)
            held_out = self.balance(targets[rows] - held_out_errors(factor, coefficients, folds))
            self.scale = confidence.fitted_scale(held_out + self.text_bonus * logits[rows], memory.labels[rows], usual)
        if len(self.inbox):
            self.blend_in_inbox(Solved(gram, factor, self.coefficients, counts))

    def blend_in_inbox(self, solved: Solved) -> None:
        """The scores become a weighted mean of those with the unlabelled rows and those without them."""
        logits = self.prior.logits(self.inbox[:, : self.prior.texts.shape[1]].float())
        theirs, balance = self_trained(solved, self.prior_mean(logits), self.text_bonus * logits, self.balancing)
        own_gains, their_gains = (1 - self.inbox_share) * self.balance.gains, self.inbox_share * balance.gains
        own = pad(self.coefficients, (0, 0, 0, len(self.inbox)))
        self.balance = Balance(own_gains + their_gains, self.balance.offsets.lerp(balance.offsets, self.inbox_share))
        self.coefficients = ((own_gains * own + their_gains * theirs) / self.balance.gains).contiguous()
        guessed = self.inbox_share * len(self.inbox) / len(self.coefficients)
        self.scale = self.scale * (1 - GUESS_DOUBT * guessed)

    @cached_property
    def kernel(self) -> Kernel:
        """The unlabelled rows come last, and have no say in its shape."""
        assert self.memory
        rows = torch.cat([self.memory.features, self.inbox])
        return Kernel(
            rows,
            self.widths,
            self.shapes(len(self.widths)),
            typical=torch.arange(len(rows)) < len(self.memory.counts),
            levelling=self.levelling,
            separation=self.separation,
            labels=self.memory.labels if self.separation else None,
        )

    def prior_mean(self, logits: Tensor) -> Tensor:
        """p(x), from u(x). [B, C]."""
        return self.linear_prior * logits + self.softmax_prior * (self.softmax_scale * logits).softmax(1)

    def regression(self, images: Images) -> tuple[Tensor, Tensor]:
        """-> the scores s(x) [B, C], and k(x, X) [B, N]."""
        depths = self.depths(images)
        logits = self.prior.logits(depths[0][:, : self.prior.texts.shape[1]])
        likeness = self.kernel(torch.cat(depths, dim=1))
        scores = self.balance(self.prior_mean(logits) + likeness @ self.coefficients)
        return scores + self.text_bonus * logits, likeness

    def head_scores(self, images: Images) -> Tensor:
        return self.scale * torch.cat([self.regression(part)[0] for part in in_parts(images)])

    def text_scores(self, images: Images, classes: Classes) -> Tensor:
        return self.backbone.info.logit_scale * cosines(images.frozen, self.frozen_texts(classes)).cpu()

    def score(self, images: Images, classes: Classes) -> Tensor:
        """Logits, for any mix of learned and unseen names."""
        labels = self.labels_of(classes.names)
        if all(labels) or not any(labels) or not self.backbone.info.has_text:
            return super().score(images, classes)
        return torch.cat([self.mixed_scores(part, classes, labels) for part in in_parts(images)])

    def mixed_scores(self, images: Images, classes: Classes, labels: Sequence[Sequence[int]]) -> Tensor:
        """The regression ranks learned names, the texts rank unseen ones, and the gate weighs the two groups."""
        assert self.memory
        scores, likeness = self.regression(images)
        by_text, learned = self.text_scores(images, classes), is_learned(labels)
        asked = torch.tensor([label for group in labels for label in group])
        best, place = scores[:, asked].max(1)
        to_labelled = likeness[:, : len(self.memory.counts)]
        nearest = to_labelled.masked_fill(self.memory.labels != asked[place, None], 0).amax(1)
        trusted = self.prior.trust * by_text
        experience = 1 - 1 / group_sums(self.memory.counts, self.memory.labels)[asked[place]]
        odds = (
            self.gate_text * (trusted[:, learned].logsumexp(1) - trusted[:, ~learned].logsumexp(1))
            + self.gate_margin * (1 - self.prior.trust) * (by_text[:, learned].amax(1) - by_text[:, ~learned].amax(1))
            + self.gate_score * experience * (best - NEUTRAL_SCORE)
            - self.gate_strangeness * (1 + self.gate_growth * experience) * self.gaps.strangeness(nearest, asked[place])
            + self.gate_bias
        )
        return confidence.joined(odds, by_name(self.scale * scores, labels, unseen=by_text), learned)

    def softmax_factor(self, classes: Classes) -> float | None:
        return 1.0

    def state(self) -> dict[str, Tensor]:
        parts = {"memory": self.memory, "prior": self.prior, "gaps": self.gaps, "balance": self.balance}
        state = {"widths": torch.tensor(self.widths), "coefficients": self.coefficients, "scale": self.scale}
        state["inbox"] = self.inbox
        for name, part in parts.items():
            state |= {f"{name}.{key}": tensor for key, tensor in vars(part).items()}
        if self.texts is not None:  # the prior's are these less their mean, and so all change with each new class
            del state["prior.texts"]
            state["texts"] = self.texts
        return state

    def restore(self, state: dict[str, Tensor]) -> None:
        def part(name: str) -> dict[str, Tensor]:
            return {key.partition(".")[2]: one for key, one in state.items() if key.startswith(f"{name}.")}

        prior, self.texts = part("prior"), state.get("texts")
        if self.texts is not None:  # a checkpoint of release 0.4.0 has the prior's own
            prior["texts"] = self.texts - self.texts.mean(0)
        self.memory, self.prior, self.gaps = Memory(**part("memory")), Prior(**prior), Gaps(**part("gaps"))
        self.widths, self.coefficients, self.scale = state["widths"].tolist(), state["coefficients"], state["scale"]
        neutral = Balance.of(torch.zeros(len(self.memory.sizes)))
        self.balance = Balance(**part("balance")) if part("balance") else neutral
        self.inbox = state.get("inbox", self.memory.features[:0])
