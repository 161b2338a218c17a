"""How unlike every learned class a photo is, from frozen features alone. See docs/rejection.md.

A kernel regression onto the classes gives several signs of a stranger, and their sum is the photo's strangeness.
Its novelty is the share of held-out training photos that are less strange.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot, pad

from keepsight.artifacts.novelty import NEVER_HELD, STRANGER, Familiar
from keepsight.backbones import second_tower
from keepsight.learning.kernel import Kernel, factorised, floored_log, inverted, left_out_errors, log_gap

# The kernel's (weight, sharpness) for the output, for one inner depth, and for the rows of a second tower.
OUTPUT_SHAPE, INNER_SHAPE, SECOND_SHAPES = (0.21, 0.42), (0.2, 0.45), [(0.36, 0.54), (0.12, 1.2), (0.11, 1.2)]
RIDGE, LEVELLING, SEPARATION = 0.02, 0.9, 2.7
TAUGHT_WEIGHT = 8.0  # of the score that the taught strangers give a photo
TEXTURE_SHAPE, TEXTURE_WEIGHT, TEXTURE_MARGIN = (1.0, 0.3), 8.0, 2.5  # the margin is in standard deviations
# Of the signs in `_general`, from a logistic regression on validation images.
SIGN_WEIGHTS = (-6.7, -1.6, 3.6, -1.6, -11.0, 21.0, -15.0)


def depths(outputs: Tensor, inner: Tensor, second_width: int) -> list[Tensor]:
    """Unit [B, d] for the output, for three quarters of a ViT's depth, for a second tower, and for half the depth."""
    taps, second = second_tower.parted(inner.float(), second_width)
    deep, shallow = taps[:, -2:][:, :1].unbind(1), taps[:, -3:][:, :1].unbind(1)  # a tower without taps has neither
    return [normalize(x, dim=1) for x in (outputs, *deep, *second.unbind(1), *shallow)]


def share_below(strangeness: Tensor, held_out: Tensor) -> Tensor:
    """The novelty [B], from the strangeness of photos [B] and of held-out ones [n].

    It is above 1 - r for at most the share r of new photos of the learned classes, unless r is below 1 / (n + 1).
    """
    count = (held_out < strangeness[:, None]).sum(1).float()
    return torch.where(count == len(held_out), 1.0, (count + 1e-3) / (len(held_out) + 1))


class _Texture:
    """Among many varied classes, a photo of another kind is near some. Its texture still differs."""

    def __init__(self, rows: Tensor, folds: Sequence[Tensor]) -> None:
        self._kernel = Kernel(rows, [rows.shape[1]], [TEXTURE_SHAPE], levelling=LEVELLING)
        inverse = inverted(self._kernel.gram(), RIDGE)
        variances = torch.cat([_left_out_variance(inverse[held][:, held]) for held in folds])
        logs = floored_log(variances)
        self._inverse, self._usual, self._spread = inverse.float(), logs.mean(), logs.std(correction=0).clamp(min=0.1)
        self.held_out = self._excess(variances)

    def __call__(self, rows: Tensor) -> Tensor:
        """-> [B]: what it adds to the strangeness, which is 0 for nearly all known photos."""
        return self._excess(_variance(self._kernel(rows), self._inverse))

    def _excess(self, variance: Tensor) -> Tensor:
        deviations = (floored_log(variance) - self._usual) / self._spread
        return TEXTURE_WEIGHT * (deviations - TEXTURE_MARGIN).relu()


class NoveltyTest:
    """All of it is on the CPU."""

    def __init__(self, familiar: Familiar) -> None:
        rows, labels, folds = (torch.tensor(array) for array in (familiar.rows, familiar.labels, familiar.folds))
        order = (labels == STRANGER).int().argsort(stable=True)
        rows, labels, folds = rows[order], labels[order], folds[order]
        is_known, self._texts = labels != STRANGER, torch.tensor(familiar.texts)
        self._known, self._second_width = int(is_known.sum()), familiar.second_width
        self._members = one_hot(labels[is_known], len(self._texts)).float()  # [N, C]
        shapes = _shapes(familiar)
        self._width = sum(familiar.widths[: len(shapes)])  # the texture's columns follow
        self._kernel = Kernel(
            rows[:, : self._width],
            familiar.widths[: len(shapes)],
            shapes,
            is_known,
            levelling=LEVELLING,
            separation=SEPARATION,
            labels=labels[is_known],
        )
        gram = self._kernel.gram()
        factor = factorised(gram, RIDGE)  # its upper left corner is the factor of the known rows alone
        inverse = torch.cholesky_inverse(factor[: self._known, : self._known])
        self._inverse, self._coefficients = inverse.float(), (inverse @ self._members.double()).float()
        joint = torch.cholesky_inverse(factor) if self._known < len(rows) else inverse
        self._taught = (joint @ (~is_known).double()).float()
        cosines = self._cosines(rows[is_known].float())
        shares = self._members / self._members.sum(0)
        self._usual_cosines = (shares * cosines).sum(0)
        related = (folds[:, None] == folds) & (labels[:, None] == labels)
        nearest = gram.masked_fill(related, 0)[: self._known, : self._known].amax(1)
        self._usual_gaps = log_gap(nearest) @ shares

        numbers = folds[is_known & (folds != NEVER_HELD)].unique()
        held_rows, found = [(is_known & (folds == fold)).nonzero().flatten() for fold in numbers], [torch.empty(0)]
        for held in held_rows:
            block = inverse[held][:, held]
            scores = self._members[held] - left_out_errors(block, self._coefficients[held].double()).float()
            general = self._general(scores, _left_out_variance(block), cosines[held])
            taught = -left_out_errors(joint[held][:, held].float(), self._taught[held])
            found.append(general + TAUGHT_WEIGHT * taught.relu())
        self.held_out, self._texture = torch.cat(found), None
        if held_rows and self._width < rows.shape[1]:
            self._texture = _Texture(rows[is_known, self._width :], held_rows)
            self.held_out += self._texture.held_out

    def __call__(self, outputs: Tensor, inner: Tensor) -> Tensor:
        """A batch's frozen features -> its novelty, [B]."""
        rows = torch.cat(depths(outputs, inner, self._second_width), dim=1)
        likeness = self._kernel(rows[:, : self._width])
        known = likeness[:, : self._known]
        strangeness = self._general(known @ self._coefficients, _variance(known, self._inverse), self._cosines(rows))
        strangeness = strangeness + TAUGHT_WEIGHT * (likeness @ self._taught).relu()
        if self._texture:
            strangeness = strangeness + self._texture(rows[:, self._width :])
        return share_below(strangeness, self.held_out)

    def _cosines(self, rows: Tensor) -> Tensor:
        """-> [B, C], with the classes' texts. They are 0 with no text tower."""
        if not self._texts.shape[1]:
            return rows.new_zeros(rows.shape[0], len(self._texts))
        return rows[:, : self._texts.shape[1]] @ self._texts.T

    def _general(self, scores: Tensor, variance: Tensor, cosines: Tensor) -> Tensor:
        """The strangeness [B] before any stranger is taught."""
        best = scores.argmax(1, keepdim=True)
        signs = [
            scores.amax(1),
            pad(scores, (0, int(len(self._texts) == 1))).topk(2).values[:, 1],
            floored_log(variance),  # of the regression, which grows far from all rows
            self._usual_gaps[best[:, 0]],  # a wide class is allowed more of it
            cosines.amax(1),
            cosines.mean(1),
            (cosines - self._usual_cosines).gather(1, best)[:, 0],
        ]
        return torch.stack(signs, dim=1) @ torch.tensor(SIGN_WEIGHTS)


def _variance(likeness: Tensor, inverse: Tensor) -> Tensor:
    """Of a kernel regression's prediction. k(x, X) [B, N], and (K + ridge I)⁻¹ -> [B]."""
    return 1 - ((likeness @ inverse) * likeness).sum(1)


def _left_out_variance(block: Tensor) -> Tensor:
    """As `_variance`, for stored rows under the fit to all others. `block` is that of `left_out_errors`."""
    variance: Tensor = torch.linalg.inv(block).diagonal().float() - RIDGE
    return variance


def _shapes(familiar: Familiar) -> Sequence[tuple[float, float]]:
    second = SECOND_SHAPES if familiar.second_width else []
    has_taps = len(familiar.widths) > 1 + len(second)
    return [OUTPUT_SHAPE, INNER_SHAPE, *second] if has_taps else [OUTPUT_SHAPE, *second]
