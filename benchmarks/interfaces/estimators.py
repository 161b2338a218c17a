"""The same steps through `Classifier` and `Tagger`. Each includes one answer, so that no work can hide in the first."""

from collections.abc import Callable

import numpy as np

from benchmarks.interfaces.case import Case
from benchmarks.interfaces.commands import Sides
from benchmarks.interfaces.inputs import LABEL, NAMES
from benchmarks.interfaces.meter import Meter, Usage, apart
from keepsight import Classifier, Tagger

Model = Classifier | Tagger


def fit(case: Case) -> Sides:
    """With one call of `partial_fit` for each task."""
    photos, labels = _listed(case, "learned")

    def learn() -> Usage:
        with Meter() as meter:
            model = _kind(case)(case.backbone, precision=case.setup.precision)
            for rows in np.array_split(np.arange(len(photos)), case.size.tasks):
                model.partial_fit([photos[row] for row in rows], [labels[row] for row in rows])
            model.predict(photos[-1:])
        model.save(case.root / "saved")
        return meter.usage

    return apart(learn), case.plain_on("fit", "learned", case.size.tasks)


def predict(case: Case) -> Sides:
    """With the loading, as on the plain side."""
    photos, _ = _listed(case, "asked")

    def ask() -> Usage:
        with Meter() as meter:
            _kind(case).load(case.root / "saved").predict(photos)
        return meter.usage

    return apart(ask), case.plain_on("predict", "asked")


def edit(case: Case) -> Sides:
    """One of each kind of edit, against as many fits on the stored features."""
    photos, labels = _listed(case, "learned")

    def four_edits(model: Model) -> None:
        model.correct(photos[-1:], [labels[len(labels) // 2]])
        model.remove(NAMES[0]).rename(NAMES[1], "raw silk").merge(NAMES[2], NAMES[3])

    return apart(_on_saved, case, four_edits), case.plain("refit", times=4)


def save(case: Case) -> Sides:
    return apart(_on_saved, case, lambda model: model.save(case.root / "saved-again")), None


def _on_saved(case: Case, work: Callable[[Model], object]) -> Usage:
    model, asked = _kind(case).load(case.root / "saved"), _listed(case, "learned")[0][-1:]
    model.predict(asked)
    with Meter() as meter:
        work(model)
        model.predict(asked)
    return meter.usage


def _kind(case: Case) -> type[Model]:
    return Classifier if case.scenario == LABEL else Tagger


def _listed(case: Case, part: str) -> tuple[list[str], list[str | list[str]]]:
    labelled = case.batch(part).labelled()
    return list(labelled), list(labelled.values())
