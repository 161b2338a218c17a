"""The `similarity` stage: how near each task lies to each upstream set, for the frozen model."""

from functools import cache

import numpy as np

from keepsight.data.features import Features
from keepsight.layout import Layout
from keepsight.metrics.similarity import DISTANCES, prototypes
from keepsight.scenarios.class_incremental.plan_files import Plan, similarity_file
from keepsight.storage import Array, write_json


def write(layout: Layout, rule: str, beta: float) -> None:
    plan = Plan.load(similarity_file(layout.plan))
    load = cache(Features.load)
    taught = [_prototypes(load(layout.features(part.dataset)), part.labels) for part in plan.tasks]
    others = [_prototypes(Features.load(layout.zero_shot(part.dataset)), part.labels) for part in plan.upstream]
    distances = np.array([[DISTANCES[rule](task, other) for other in others] for task in taught])
    write_json(
        layout.results / "similarity.json",
        {
            "upstream_names": [part.dataset for part in plan.upstream],
            "similarity_matrix": np.exp(-beta * distances).tolist(),
            "distance": rule,
            "beta": beta,
            "downstream_classes": sum(len(part.labels) for part in plan.tasks),
        },
    )


def _prototypes(features: Features, labels: list[int]) -> Array:
    """A class that has no image in the sample has no prototype."""
    present = [label for label in labels if label in features.labels]
    return prototypes(features.images, features.labels, features.texts, present)
