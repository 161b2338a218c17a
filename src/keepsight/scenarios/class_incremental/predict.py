"""`keepsight predict`: one label for each image, and on request the likeliest few."""

from typing import Any

import numpy as np
from scipy.special import softmax

from keepsight.learning.inputs import Classes, Images
from keepsight.learning.method import Method, required_factor
from keepsight.scenarios.parts.classifying import checked


def answer(method: Method, images: Images, classes: Classes, top: int | None = None) -> list[dict[str, Any]]:
    factor = required_factor(method, classes) if top else 1.0
    scores = checked(method.score(images, classes))
    rows: list[dict[str, Any]] = [{"label": classes.names[best]} for best in scores.argmax(1)]
    for row, own in zip(rows, scores if top else (), strict=False):
        shares: dict[str, float] = {}  # two datasets may each have a class of one name
        probabilities = softmax(factor * own.astype(float))
        for column in np.argsort(-own, kind="stable"):
            shares[classes.names[column]] = shares.get(classes.names[column], 0.0) + float(probabilities[column])
        likeliest = sorted(shares, key=lambda name: -shares[name])[:top]
        row["top"] = [{"label": name, "probability": shares[name]} for name in likeliest]
    return rows
