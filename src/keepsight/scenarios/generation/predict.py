"""`keepsight predict`: a caption for each image, or its answer to a question."""

from collections.abc import Sequence
from typing import Any

from keepsight.artifacts.images import Blob
from keepsight.backbones.generative.responding import Item
from keepsight.learning.generation import GenerativeMethod


def answer(method: GenerativeMethod, images: Sequence[Blob], question: str) -> list[dict[str, Any]]:
    return [{"text": text} for text in method.respond([Item(image, None, question) for image in images])]
