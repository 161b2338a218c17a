"""`keepsight predict`: one label for each image."""

from typing import Any

from keepsight.learning.inputs import Classes, Images
from keepsight.learning.method import Method
from keepsight.scenarios.parts.classifying import checked


def answer(method: Method, images: Images, classes: Classes) -> list[dict[str, Any]]:
    return [{"label": classes.names[best]} for best in checked(method.score(images, classes)).argmax(1)]
