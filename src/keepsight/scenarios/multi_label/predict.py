"""`keepsight predict`: the classes that pass their threshold, likeliest first, and every class's probability."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import expit

from keepsight.learning.inputs import Classes, Images
from keepsight.learning.method import MultiLabelMethod
from keepsight.learning.tagging import Demand, fitted_for, tag_logits
from keepsight.metrics.answers import tagged
from keepsight.metrics.arrays import Array
from keepsight.metrics.presence import THRESHOLD, predicted
from keepsight.scenarios.parts.classifying import checked


def answer(method: MultiLabelMethod, images: Images, classes: Classes, limits: Array) -> list[dict[str, Any]]:
    logits = checked(tag_logits(method, images, classes))
    rows = zip(expit(logits), logits, predicted(logits, limits), strict=True)
    return [tagged(classes.names, *row) for row in rows]


def thresholds(
    method: MultiLabelMethod, names: Sequence[str], demand: Demand, exported: Sequence[float] | None = None
) -> Array:
    """-> [C]. `exported` has one for each learned class, if the model was exported with a demand of its own."""
    fitted = fitted_for(method, names)
    usual = fitted.for_f1.astype(float) if fitted else np.full(len(names), THRESHOLD)
    for column, place in enumerate(method.places_of(names)):
        if exported and place is not None:
            usual[column] = exported[place]
    return demand.thresholds(names, usual, fitted)
