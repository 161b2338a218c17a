"""From a user's files, folders and images in memory to images as the shards would hold them."""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TypeVar

import numpy as np
from PIL import Image

from keepsight.artifacts.images import BadImageError, Blob
from keepsight.data.readers.listing import Spool, is_image, walk
from keepsight.distributed.parallel import threaded
from keepsight.errors import KeepsightError
from keepsight.features.store import Encoded
from keepsight.metrics.arrays import Array
from keepsight.pictures import value_range
from keepsight.pictures.reduction import Reduced, reduced, reduced_file
from keepsight.pictures.rendering import CROP, Rendering

InMemory = Image.Image | bytes | bytearray | memoryview | Array
Source = str | os.PathLike[str] | InMemory | IO[bytes] | Blob  # a blob has been reduced already
Given = TypeVar("Given")
Read = TypeVar("Read")


@dataclass(frozen=True, slots=True, kw_only=True)
class EncodedBlob(Blob):
    """An image whose frozen features are known, so that a method which reads only those never opens it."""

    pixels: bytes  # their digest
    source: Blob = field(compare=False)
    features: Encoded = field(compare=False, repr=False)

    def read(self) -> bytes:
        return self.source.read()


def expand(given: Source | Iterable[Source]) -> list[Path | InMemory | Blob]:
    """A folder stands for all the images below it, in name order, and an array [N, H, W, C] for its N images."""
    is_one = isinstance(given, str | os.PathLike | Image.Image | bytes | bytearray | memoryview | np.ndarray)
    found: list[Path | InMemory | Blob] = []
    for source in [given] if is_one or hasattr(given, "read") else given:  # type: ignore[union-attr]
        if isinstance(source, np.ndarray) and source.ndim == 4:
            found += list(source)
        elif isinstance(source, Blob):
            found.append(source)
        elif not isinstance(path := one_image(source), Path) or not path.is_dir():
            found.append(path)
        elif inside := [file for file in walk(path) if is_image(file)]:
            found += inside
        else:
            raise KeepsightError(f"There is no image in {path}.")
    return found


def one_image(source: object) -> Path | InMemory:
    """An open file is read from its start, so that it can be given more than once."""
    if isinstance(source, Image.Image | bytes | bytearray | memoryview | np.ndarray):
        return source
    if isinstance(source, str | os.PathLike):
        return Path(source).expanduser()
    if not hasattr(source, "read") or isinstance(source, io.TextIOBase):
        raise KeepsightError(
            f"Give paths, bytes, PIL images, NumPy arrays or files opened with 'rb', and not {type(source).__name__}."
        )
    with suppress(AttributeError, OSError):  # a stream cannot go back
        source.seek(0)  # type: ignore[attr-defined]
    return bytes(source.read())


def spooled(images: Sequence[Path | InMemory | Blob], spool: Spool, rendering: Rendering = CROP) -> list[Blob | str]:
    """Each image, or what is wrong with it. All are decoded here, before any model runs."""

    def read(image: Path | InMemory | Blob) -> Blob | bytes | str:
        if isinstance(image, Blob):
            return image
        try:
            _, small = reduced_file(_in_memory(image), rendering)
        except BadImageError as error:
            return str(error)
        return small

    results = [spool.add(result) if isinstance(result, bytes) else result for result in each_read(read, images)]
    if not any(isinstance(result, Blob) for result in results):
        names = [image if isinstance(image, Path) else f"image {number}" for number, image in enumerate(images, 1)]
        faults = [f"{name}: {fault}" for name, fault in zip(names, results, strict=True)]
        raise KeepsightError("\n  ".join([f"{len(faults)} image(s) cannot be read:", *faults]))
    return results


def each_read(read: Callable[[Given], Read], images: Sequence[Given]) -> Iterator[Read]:
    """A PIL image loads its pixels on first use, and one that stands twice must not do so in two threads."""
    opened = [id(image) for image in images if isinstance(image, Image.Image)]
    return map(read, images) if len(set(opened)) < len(opened) else threaded(read, images)


def reduce(image: Path | InMemory, rendering: Rendering) -> Reduced:
    return reduced(_in_memory(image), rendering)


def extents(images: Iterable[Path | InMemory]) -> Iterator[value_range.Range | None]:
    """Of each image's deep values. One that cannot be read has none, and is named later."""
    for image in images:
        with suppress(BadImageError):
            yield value_range.extent_of(_in_memory(image))


def _in_memory(image: Path | InMemory) -> bytes | Image.Image | Array:
    return image if isinstance(image, Image.Image | np.ndarray) else content(image)


def content(image: Path | bytes | bytearray | memoryview) -> bytes:
    try:
        return image.read_bytes() if isinstance(image, Path) else bytes(image)
    except OSError as error:
        raise BadImageError(error.strerror or str(error)) from error
