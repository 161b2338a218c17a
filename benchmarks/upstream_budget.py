"""What a smaller upstream sample costs in precision, from a finished run with a large one.

    keepsight run
    python -m benchmarks.upstream_budget 25 50 100 200

A smaller sample is part of a larger one, so its predictions are already there. The similarities stay the run's.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from keepsight.artifacts.layout import Layout
from keepsight.artifacts.predictions import Evaluation, Predictions
from keepsight.artifacts.shards import Shards
from keepsight.artifacts.storage import read_json
from keepsight.data.sampling import scored_images
from keepsight.metrics import bootstrap
from keepsight.params import load
from keepsight.pipeline import retention

layout = Layout(Path())
params = load(layout.params)
evaluations = [Evaluation.load(layout.evaluation(link.id)) for link in params.tasks]
similarity = np.array(read_json(layout.results / "similarity.json")["similarity_matrix"])


def sampled(name: str, predictions: Predictions, budget: int) -> Predictions:
    ids = scored_images(Shards(layout.shards(name)), None, budget, "test", params.sample_seed).ids
    if not np.isin(ids, predictions.ids).all():
        sys.exit(f"The run did not score {budget} images of {name}. Raise its upstream_budget.")
    return Predictions(*(column[np.isin(predictions.ids, ids)] for column in vars(predictions).values()))


print("| Budget | Images a task | SCR | 95% interval | Width |\n|--:|--:|--:|--:|--:|")
for budget in map(int, sys.argv[1:]):
    smaller = [
        replace(
            one, groups={f"upstream/{name}": sampled(name, scored, budget) for name, scored in one.upstream.items()}
        )
        for one in evaluations
    ]
    parts = retention.per_image(smaller, similarity)
    low, high = bootstrap.interval(parts)
    scr = sum(part.mean() for part in parts)
    print(f"| {budget} | {sum(map(len, parts))} | {scr:+.1f} | {low:+.1f} to {high:+.1f} | {high - low:.1f} |")
