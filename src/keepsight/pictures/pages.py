"""What an image holds, before anything is made of it: its pages, each with its own depth and transparency."""

from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from keepsight.pictures.opening import BadImageError, require_within_limits

MOST_PAGES = 25  # beyond that, each would be too small to see in a backbone's square

Values = NDArray[Any]
# One image, or the channels of a deep one, since Pillow has no mode for that: grey or RGB, and perhaps alpha.
Page = tuple[Image.Image, ...]


@dataclass(frozen=True)
class Stack:
    """An image that one PIL image cannot hold: it has several pages, frames or bands, or deep colour."""

    pages: tuple[Page, ...]
    first: Image.Image | None  # all that Pillow reads of it, if anything
    has_more: bool = False  # than MOST_PAGES

    @property
    def size(self) -> tuple[int, int]:
        return self.pages[0][0].size


Original = Image.Image | Stack


def pages_of(image: Original) -> tuple[Page, ...]:
    return image.pages if isinstance(image, Stack) else ((image,),)


def stacked(pages: list[Page], first: Image.Image | None) -> Original:
    if len(pages) == 1 and len(pages[0]) == 1:
        return pages[0][0]
    return Stack(tuple(pages[:MOST_PAGES]), first, len(pages) > MOST_PAGES)


def is_plain(image: Original) -> TypeGuard[Image.Image]:
    """One opaque page in 8 bits, which every rendering leaves as it is."""
    return not isinstance(image, Stack) and image.mode in ("RGB", "L") and not image.has_transparency_data


def is_deep(image: Image.Image) -> bool:
    """Whether it has more than 8 bits a value."""
    return image.mode.startswith(("I", "F"))


def of_array(values: Values) -> Original:
    """[height, width] or [height, width, channels]."""
    if values.dtype.kind not in "buif" or values.ndim not in (2, 3) or not values.size:
        raise BadImageError(
            f"an array must hold numbers as [height, width] or [height, width, channels], "
            f"not {values.dtype} {list(values.shape)}"
        )
    if values.ndim == 3 and values.shape[2] > 4 and values.shape[0] <= 4:
        raise BadImageError(
            f"an array must be [height, width, channels], and {list(values.shape)} has its channels first"
        )
    require_within_limits(values.shape[1], values.shape[0])
    values = np.atleast_3d(values)
    return stacked([page_of(values)] if values.shape[2] in (1, 3, 4) else bands_of(values), None)


def page_of(values: Values) -> Page:
    """[height, width, channels]: grey, grey and alpha, RGB, or RGB and alpha."""
    if values.dtype == np.bool_:
        values = values * np.uint8(255)
    if values.dtype == np.uint8:
        return (Image.fromarray(np.ascontiguousarray(values[..., 0] if values.shape[2] == 1 else values)),)
    limits = np.iinfo(np.int32)
    fits = values.dtype.kind != "f" and limits.min <= values.min() and values.max() <= limits.max
    channels = []
    for channel in np.moveaxis(values, 2, 0):
        with np.errstate(over="ignore"):  # float64's largest value often marks a missing one
            channels.append(Image.fromarray(np.ascontiguousarray(channel, np.int32 if fits else np.float32)))
    return tuple(channels)


def bands_of(values: Values) -> list[Page]:
    """[height, width, bands] -> a grey page for each."""
    return [page_of(values[..., band : band + 1]) for band in range(min(values.shape[2], MOST_PAGES + 1))]
