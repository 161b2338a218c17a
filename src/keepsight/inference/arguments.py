"""An estimator's `X` and `y`, read and checked before any model runs."""

import hashlib
import math
import os
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from keepsight.artifacts.images import BadImageError, Blob, MemoryBlob
from keepsight.artifacts.record import Label
from keepsight.errors import BadArgumentError, KeepsightError, brief
from keepsight.inference import files
from keepsight.metrics.arrays import Array
from keepsight.pictures.rendering import Rendering
from keepsight.progress import track

_MOST_BYTES = 2**29  # of reduced images that one call holds. Further ones are reduced again when they are needed.
_MOST_FILES = 200_000
# A file's digest and a rendering that has accepted it -> the digest of its pixels, to save decoding it.
_known_files: OrderedDict[tuple[bytes, Rendering], bytes] = OrderedDict()

Given = Path | files.InMemory


class ReadImage(NamedTuple):
    pixels: bytes  # their digest
    blob: Blob


@dataclass(frozen=True, slots=True, kw_only=True)
class _Unreduced(Blob):
    path: Path = Path()
    pixels: bytes
    rendering: Rendering
    source: Given = field(compare=False, repr=False)

    def read(self) -> bytes:
        image = files.reduce(self.source, self.rendering)
        if image.digest != self.pixels:
            raise KeepsightError(f"{_name(self.source, None)} changed while it was in use. Try again.")
        return image.content


def listed_images(given: Any) -> list[Given]:
    """`X` as a list. Open files are read, and nothing is decoded yet."""
    is_colour_image = isinstance(given, np.ndarray) and given.ndim == 3 and given.shape[2] in (3, 4)
    if is_colour_image or isinstance(given, Image.Image | bytes | bytearray) or hasattr(given, "read"):
        raise BadArgumentError("X must be a sequence of images. Put a single one in a list.")
    try:
        return [files.one_image(image) for image in column(given, "X")]
    except (KeepsightError, ValueError) as error:  # the second for a closed file
        raise BadArgumentError(str(error)) from error


def read_images(images: Sequence[Given], rendering: Rendering, to_train_on: bool = False) -> list[ReadImage]:
    """Every image is checked here. One `to_train_on` is read many times, and so is worth reducing at once."""
    found, faults, held = [], [], 0

    def read(image: Given) -> ReadImage | BadImageError:
        try:
            return _read(image, rendering, keep=held < _MOST_BYTES, trust=not to_train_on)
        except BadImageError as error:
            return error

    for number, result in enumerate(track(files.each_read(read, images), "read images", len(images), "image")):
        if isinstance(result, BadImageError):
            faults.append(f"{_name(images[number], number)}: {result}")
            continue
        found.append(result)
        if isinstance(result.blob, MemoryBlob):
            held += len(result.blob.content)
    if faults:
        raise BadArgumentError("\n  ".join([f"{len(faults)} image(s) cannot be read:", *faults[:20]]))
    return found


def listed_labels(given: Any, images: int, allow_none: bool = False) -> list[Any]:
    """`y` as plain Python values, one for each of so many images."""
    labels = [label.item() if isinstance(label, np.generic) else label for label in column(given, "y")]
    if len(labels) != images:
        raise BadArgumentError(f"X has {images} image(s), and y has {len(labels)} label(s). Give one for each image.")
    missing = [number for number, label in enumerate(labels) if _is_missing(label)]
    if allow_none:
        missing = [number for number in missing if labels[number] is not None]
    if missing:
        raise BadArgumentError(f"y has no label at position(s) {brief(missing, 10)}. Label those, or leave them out.")
    for label in labels:
        if label is not None:
            require_label(label)
    return labels


def require_label(label: object) -> None:
    if not isinstance(label, str | int | float) or _is_missing(label):
        raise BadArgumentError(f"A label is a text or a whole number, one for each image. {label!r} is neither.")
    if isinstance(label, float) and not label.is_integer():
        raise BadArgumentError(f"The label {label} is not a whole number. Labels name classes.")


def label_array(labels: Sequence[Label | None]) -> Array:
    """With NumPy's own type where all are texts or all are numbers, as scikit-learn's metrics need it."""
    is_plain = len({isinstance(label, str) for label in labels}) == 1 and None not in labels
    return np.array(labels, dtype=None if is_plain else object)


def sorted_labels(labels: Iterable[Label]) -> list[Label]:
    return sorted(set(labels), key=lambda label: (isinstance(label, str), label))


def column(given: Any, name: str) -> list[Any]:
    if isinstance(given, str | os.PathLike | Mapping | Set) or not isinstance(given, Iterable):
        raise BadArgumentError(f"{name} must be a sequence with one entry for each image, not {type(given).__name__}.")
    shape: Sequence[int] = getattr(given, "shape", [])
    if len(shape) == 2:
        if shape[1] != 1:
            raise BadArgumentError(f"{name} has {shape[1]} columns. It needs one entry for each image.")
        return list(np.asarray(given)[:, 0])
    if name == "y" and hasattr(given, "tolist"):  # a tensor's entries would be tensors
        return list(given.tolist())
    return list(given)


def _is_missing(label: object) -> bool:
    if isinstance(label, str):
        return not label.strip()
    return label is None or (isinstance(label, float) and math.isnan(label)) or type(label).__name__ == "NAType"


def _read(image: Given, rendering: Rendering, keep: bool, trust: bool) -> ReadImage:
    """With `trust`, a file that was decoded before is not decoded again."""
    if isinstance(image, Image.Image | np.ndarray):
        reduced = files.reduce(image, rendering)
    else:
        content = files.content(image)
        key = hashlib.sha256(content).digest(), rendering
        if trust and (pixels := _known_files.get(key)):
            return ReadImage(pixels, _Unreduced(pixels=pixels, rendering=rendering, source=image))
        reduced = files.reduce(content, rendering)
        _known_files[key] = reduced.digest
        if len(_known_files) > _MOST_FILES:
            _known_files.popitem(last=False)
    blob = (
        MemoryBlob(content=reduced.content)
        if keep
        else _Unreduced(pixels=reduced.digest, rendering=rendering, source=image)
    )
    return ReadImage(reduced.digest, blob)


def _name(image: Given, number: int | None) -> str:
    if isinstance(image, Path):
        return str(image)
    return "An image" if number is None else f"X[{number}]"
