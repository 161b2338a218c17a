"""`keepsight predict`: one label for each image, and on request the likeliest few."""

from collections.abc import Sequence
from typing import Any

from scipy.special import log_softmax, logsumexp, softmax

from keepsight.learning.inputs import Classes, Images
from keepsight.learning.method import Method, required_factor
from keepsight.metrics.answers import likeliest
from keepsight.metrics.arrays import Array
from keepsight.scenarios.parts.classifying import checked


def answer(
    method: Method, images: Images, classes: Classes, top: int | None = None, learned: Sequence[int] | None = None
) -> list[dict[str, Any]]:
    """`learned` are the columns of the learned classes, if others may be among them."""
    if learned and len(learned) < len(classes) and method.falls_back_on_texts():
        logits = _with_head(method, images, classes, learned)
    else:
        factor = required_factor(method, classes) if top else 1.0
        logits = factor * checked(method.score(images, classes)).astype(float)
    rows: list[dict[str, Any]] = [{"label": classes.names[best]} for best in logits.argmax(1)]
    if top:
        for row, own in zip(rows, logits, strict=True):
            row["top"] = likeliest(classes.names, softmax(own), own, top)
    return rows


def _with_head(method: Method, images: Images, classes: Classes, learned: Sequence[int]) -> Array:
    """The texts say how likely it is that the name is a learned one, and the method's classifier says which."""
    known = classes.at(learned)
    logits: Array = required_factor(method, classes) * checked(method.score(images, classes)).astype(float)
    head = required_factor(method, known) * checked(method.score(images, known)).astype(float)
    logits[:, learned] = logsumexp(logits[:, learned], axis=1, keepdims=True) + log_softmax(head, axis=1)
    return logits
