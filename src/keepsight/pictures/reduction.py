"""From an image to the bytes that the shards hold, and that every backbone is given."""

import io
from typing import NamedTuple

from PIL import Image

from keepsight.pictures.identity import pixel_digest
from keepsight.pictures.opening import orientation
from keepsight.pictures.pages import Original, is_plain
from keepsight.pictures.reading import InMemory, original
from keepsight.pictures.rendering import CROP, Rendering, flattened

MAX_SHORTER_SIDE = 512  # pixels; above what the backbones take, and far quicker to decode than a camera's file
_LONGEST_JPEG_SIDE = 65_500  # pixels
# With `whole`, squares of pixels are averaged first, as long as so many are left for each pixel of the result.
_REDUCING_GAP = 1.4
_ENDINGS = {"JPEG": "jpg", "PNG": "png", "WEBP": "webp"}


class Reduced(NamedTuple):
    ending: str
    content: bytes  # upright, opaque and in 8 bits
    digest: bytes  # of the original's pixels


def reduced(given: InMemory, rendering: Rendering = CROP) -> Reduced:
    """As `reduced_file`, with the image's identity."""
    source = original(given)
    digest = pixel_digest(source)
    return Reduced(*as_file(given, source, rendering), digest)


def reduced_file(given: InMemory, rendering: Rendering = CROP) -> tuple[str, bytes]:
    """Its ending and its content. A file that is small and plain enough stays as it is."""
    return as_file(given, original(given), rendering)


def as_file(given: InMemory, source: Original, rendering: Rendering) -> tuple[str, bytes]:
    """`source` is the `original` of what was given.

    The picture follows from the pixels alone, as their digest does. Pillow's `draft` would set JPEG files apart.
    """
    if isinstance(given, bytes) and (ending := _plain_ending(source)):
        return ending, given
    image, buffer = source if is_plain(source) else flattened(source, rendering), io.BytesIO()
    excess = min(image.size) / MAX_SHORTER_SIDE
    if excess > 1:
        size = round(image.width / excess), round(image.height / excess)
        gap = _REDUCING_GAP if rendering.preparation == "whole" else None
        image = image.resize(size, Image.Resampling.BICUBIC, reducing_gap=gap)
    image = flattened(image, rendering)  # a plain one is copied only once it is small
    if excess <= 1 or max(image.size) > _LONGEST_JPEG_SIDE:
        lossless = "png" if isinstance(given, bytes) else "bmp"  # it is quick to write, and lies on no disk for long
        image.save(buffer, lossless)
        return lossless, buffer.getvalue()
    image.save(buffer, "JPEG", quality=95, subsampling=0)
    return "jpg", buffer.getvalue()


def decode(data: bytes) -> Image.Image:
    """What `reduced` wrote, as an RGB image. Any other file is read as `preparation: crop` reads it."""
    return flattened(original(data), CROP)


def _plain_ending(source: Original) -> str | None:
    """An image that had to be turned or mended has no format any more."""
    if not is_plain(source):
        return None
    if orientation(source) != 1 or min(source.size) > MAX_SHORTER_SIDE:
        return None
    return _ENDINGS.get(source.format or "")
