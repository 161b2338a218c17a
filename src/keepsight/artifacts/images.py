"""The one image decoder, shared by checking, sharding and scoring."""

import io
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from keepsight.errors import KeepsightError

MAX_PIXELS = 80_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF")


class BadImageError(KeepsightError):
    """The bytes are not an image that can be used."""


@dataclass(frozen=True, slots=True)
class Blob:
    """The bytes of one image: a whole file, or a stretch of one."""

    path: Path
    offset: int = 0
    size: int = -1

    def read(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            return file.read(self.size)


def decode(data: bytes) -> Image.Image:
    """An upright 8-bit RGB image, with anything transparent laid on white."""
    try:
        image = open_header(data)
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith(("I", "F")):
            image = _to_eight_bits(image)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")
    except UnidentifiedImageError as error:
        raise BadImageError(f"not an image in a known format ({', '.join(FORMATS)})") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise BadImageError(str(error)) from error


def open_header(data: bytes) -> Image.Image:
    """The image with its pixels still unread, so that a huge one is refused at no cost."""
    too_large = BadImageError(f"larger than the limit of {MAX_PIXELS:,} pixels")
    try:
        image = Image.open(io.BytesIO(data), formats=FORMATS)
    except Image.DecompressionBombError as error:
        raise too_large from error
    if image.width * image.height > MAX_PIXELS:
        raise too_large
    return image


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Integers span 16 bits and floats span 0 to 1. Pillow's own conversion would clip both."""
    full_scale = 1 if image.mode == "F" else 65535
    values = np.nan_to_num(np.asarray(image, dtype=np.float32))
    if values.min() < 0 or values.max() > full_scale:
        raise BadImageError(f"pixel values lie outside 0 to {full_scale}; save it with 8 or 16 bits a channel")
    return Image.fromarray(np.rint(values * (255 / full_scale)).astype(np.uint8))


# MAX_PIXELS is below Pillow's threshold, so its warning would only repeat our error.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
