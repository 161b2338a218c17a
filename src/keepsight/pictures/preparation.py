"""The whole way from an image to a model's input, as one function."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from keepsight.pictures.fitting import Fitting
from keepsight.pictures.pages import Values
from keepsight.pictures.reading import InMemory
from keepsight.pictures.reduction import decode, reduced_file
from keepsight.pictures.rendering import Rendering


def fitted(content: bytes, fitting: Fitting) -> Values:
    """What `reduced` wrote -> uint8 [size, size, 3]."""
    return np.asarray(fitting(decode(content)))


@dataclass(frozen=True)
class Preparation:
    """Training and `predict` take the same two steps, and keep what `reduced` gives in a file between them."""

    rendering: Rendering
    fitting: Fitting

    def __call__(self, image: str | os.PathLike[str] | InMemory) -> Values:
        """A path, a file's bytes, a PIL image or an array -> uint8 [size, size, 3]."""
        if isinstance(image, str | os.PathLike):
            image = Path(image).read_bytes()
        _, content = reduced_file(image, self.rendering)
        return fitted(content, self.fitting)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Preparation":
        stored = json.loads(text)
        return cls(Rendering.of(stored["rendering"]), Fitting(**stored["fitting"]))
