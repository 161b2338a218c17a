"""The figures of the X-TAIL and base-to-novel protocols, from the groups that `evaluate` stored."""

from collections.abc import Sequence

import numpy as np

from keepsight.artifacts.predictions import Evaluation, Predictions
from keepsight.metrics import accuracy


def xtail_matrix(evaluations: Sequence[Evaluation]) -> list[list[float]]:
    """Each dataset's accuracy among the names of all datasets, after each task."""
    return [[one.accuracy() for one in evaluation.under("across").values()] for evaluation in evaluations]


def xtail(evaluations: Sequence[Evaluation]) -> dict[str, float]:
    frozen = [one.frozen_accuracy() for one in evaluations[-1].under("across").values()]
    tables = {"xtail": xtail_matrix(evaluations), "frozen_xtail": [np.array(frozen).tolist()] * len(evaluations)}
    return {key: one for name, table in tables.items() for key, one in accuracy.transfer_avg_last(table, name).items()}


def base_to_novel(last: Evaluation) -> dict[str, float]:
    """Each half among its own names, and both among all names, for the method and for the frozen model."""
    found: dict[str, float] = {}
    for prefix, model in (("", "method"), ("frozen_", "frozen")):
        base, novel = _accuracy(model, last.downstream), _accuracy(model, last.groups["novel"])
        halves = last.under("halves")
        found |= {
            f"{prefix}novel_accuracy": novel,
            f"{prefix}harmonic_mean": accuracy.harmonic_mean(base, novel),
            **{f"{prefix}open_{half}_accuracy": _accuracy(model, one) for half, one in halves.items()},
            f"{prefix}open_both_accuracy": _accuracy(model, *halves.values()),
        }
    return found


def _accuracy(model: str, *groups: Predictions) -> float:
    answers, labels = (np.concatenate([getattr(one, key) for one in groups]) for key in (model, "labels"))
    return accuracy.accuracy(answers, labels)
