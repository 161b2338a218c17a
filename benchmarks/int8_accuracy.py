"""Accuracy in float32 and in int8, zero-shot and at 4 shots, with the `classifier` preset's model, as JSON.

    python -m benchmarks.int8_accuracy PROJECT

PROJECT has the datasets of the few-shot study. The weights of int8 get 8 bits, as with VNNI, and then 7, as without.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.rivals.samples import DESIGN, HELD_OUT, PAIR, PRACTICAL, Samples
from benchmarks.rivals.trial import Trial
from keepsight.artifacts.shards import Shards
from keepsight.backbones import int8
from keepsight.data.sampling import scored_images
from keepsight.inference import frozen_model

SHOTS, SCORED = 4, 250
SIDES = {"float32": ("float32", None), "8 bits": ("int8", int8.EIGHT_BITS), "7 bits": ("int8", int8.SEVEN_BITS)}


class FewSamples(Samples):
    def chosen(self, dataset: str, shards: Shards, split: str, places: np.ndarray) -> np.ndarray:
        if split == "train":
            return np.flatnonzero(places[:, 0] < SHOTS)
        return scored_images(shards, None, SCORED, "test", 0).ids


def measure(project: Path, scratch: Path) -> Iterator[dict[str, object]]:
    for side, (precision, largest) in SIDES.items():
        frozen_model._untouched.cache_clear()  # it would keep the weights as the side before has rounded them
        samples = FewSamples(project, PAIR, precision, kept_in=scratch / side)
        with mock.patch.object(int8, "largest_weight", return_value=largest):
            for dataset in (*PRACTICAL, *DESIGN, *HELD_OUT):
                trial = Trial(samples, dataset, "keepsight", SHOTS, seed=0)
                frozen = (trial.scored.outputs @ samples.texts(dataset).T).argmax(1) == trial.scored.labels
                taught, _ = trial.answers(trial.drawn)
                accuracies = {"zero_shot": 100 * frozen.mean(), "few_shot": 100 * taught.mean()}
                yield {"side": side, "dataset": dataset, "images": len(taught), **accuracies}


if __name__ == "__main__":
    if int8.largest_weight() != int8.EIGHT_BITS:
        sys.exit("This processor has no VNNI, and so cannot multiply weights of 8 bits exactly.")
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(list(measure(Path(sys.argv[1]), Path(folder))), indent=1))
