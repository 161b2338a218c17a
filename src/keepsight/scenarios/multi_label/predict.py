"""`keepsight predict`: the classes that pass the threshold, likeliest first, and every class's probability."""

from typing import Any

import numpy as np
from scipy.special import expit

from keepsight.learning.inputs import Classes, Images
from keepsight.learning.method import MultiLabelMethod
from keepsight.metrics.presence import predicted
from keepsight.scenarios.parts.classifying import checked


def answer(method: MultiLabelMethod, images: Images, classes: Classes) -> list[dict[str, Any]]:
    logits, temperature = checked(method.presence(images, classes)), method.temperature()
    return [
        {
            "labels": [classes.names[label] for label in np.argsort(-row, kind="stable") if chosen[label]],
            "probabilities": dict(zip(classes.names, expit(row / temperature).tolist(), strict=True)),
        }
        for row, chosen in zip(logits, predicted(logits, temperature), strict=True)
    ]
