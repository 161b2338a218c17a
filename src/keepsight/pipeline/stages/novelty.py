"""Learn from the training images how far an image of a learned class may lie, for `predict --reject`."""

from keepsight.artifacts import novelty as stored
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.plan_files import Plan, train_file
from keepsight.artifacts.taught import Taught, unit
from keepsight.data.sampling import ranks
from keepsight.metrics.novelty import FOLDS, Novelty
from keepsight.params import Params

MOST_IMAGES = 8192  # more change the threshold little


def novelty(layout: Layout, params: Params) -> None:
    if params.scenario != "class_incremental":
        stored.save(layout.novelty, None)
        return
    taught = Taught.of(layout, Plan.load(train_file(layout.plan, len(params.tasks))).tasks)
    places = ranks(taught.labels, seed=0)
    kept = places < max(MOST_IMAGES // (taught.labels.max() + 1), 2 * FOLDS)
    taught = taught[kept]
    depths = [taught.outputs, *unit(taught.inner(layout)).swapaxes(0, 1)]
    stored.save(layout.novelty, Novelty.fit(depths, taught.labels, places[kept]))
