"""Learn from the training images how far an image of a learned class may lie, for `predict --reject`."""

from functools import cache

import numpy as np

from keepsight.artifacts import novelty as stored
from keepsight.artifacts.features import Features
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.plan_files import Plan, taught_file
from keepsight.artifacts.taught import Taught, unit
from keepsight.data.sampling import ranks
from keepsight.metrics.novelty import FOLDS, Novelty
from keepsight.params import Params

MOST_IMAGES = 8192  # more change the threshold little


def novelty(layout: Layout, params: Params) -> None:
    if params.scenario != "class_incremental":
        stored.save(layout.novelty, None)
        return
    tasks = Plan.load(taught_file(layout.plan)).tasks
    taught, texts_of = Taught.of(layout, tasks), cache(lambda name: Features.load(layout.features(name)).texts)
    texts = np.concatenate([texts_of(part.dataset)[part.labels] for part in tasks])  # a renamed class's first name
    places = ranks(taught.labels, seed=0)
    kept = places < max(MOST_IMAGES // (taught.labels.max() + 1), 2 * FOLDS)
    taught = taught[kept]
    depths = [taught.outputs, *unit(taught.inner(layout)).swapaxes(0, 1)]
    stored.save(layout.novelty, Novelty.fit(depths, taught.labels, places[kept], texts))
