"""From a user's files and folders to images as the shards would hold them."""

import io
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image

from keepsight.artifacts.images import BadImageError, Blob
from keepsight.data.readers.listing import Spool, is_image, walk
from keepsight.data.sharding import plain_image
from keepsight.errors import KeepsightError

Source = str | os.PathLike[str] | Image.Image


def expand(sources: Iterable[Source]) -> list[Path | Image.Image]:
    """A folder stands for all the images below it, in name order."""
    found: list[Path | Image.Image] = []
    for source in sources:
        if isinstance(source, Image.Image):
            found.append(source)
        elif not (path := Path(source).expanduser()).is_dir():
            found.append(path)
        elif inside := [file for file in walk(path) if is_image(file)]:
            found += inside
        else:
            raise KeepsightError(f"There is no image in {path}.")
    return found


def spooled(images: Sequence[Path | Image.Image], spool: Spool) -> list[Blob]:
    """Every image is decoded here, so all broken ones are named before any model runs."""
    blobs, broken = [], []
    for image in images:
        try:
            blobs.append(spool.add(plain_image(_content(image))[1]))
        except BadImageError as error:
            broken.append(f"{image}: {error}")
    if broken:
        raise KeepsightError("\n  ".join([f"{len(broken)} image(s) cannot be read:", *broken]))
    return blobs


def _content(image: Path | Image.Image) -> bytes:
    try:
        if isinstance(image, Path):
            return image.read_bytes()
        image.save(buffer := io.BytesIO(), "TIFF", exif=image.getexif())  # it holds every mode without loss
    except OSError as error:
        raise BadImageError(error.strerror or str(error)) from error
    return buffer.getvalue()
