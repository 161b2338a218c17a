"""An image's identity, which no preparation changes."""

import hashlib

import numpy as np
from PIL import Image

from keepsight.pictures.opening import naming_faults
from keepsight.pictures.pages import Original, Stack, is_deep

DIGEST_BYTES = 16
_PIXELS_AT_ONCE = 2**18  # they stay in the processor's cache, and a large photo is never copied whole


def pixel_digest(image: Original) -> bytes:
    """The identity of an `original`. It goes by the values alone, whatever the file's format and metadata."""
    if isinstance(image, Stack):
        total = hashlib.sha256(f"pages {[len(page) for page in image.pages]} ".encode())
        for page in image.pages:
            for channel in page:
                total.update(pixel_digest(channel))
        return total.digest()[:DIGEST_BYTES]
    with naming_faults():
        if is_deep(image):
            image = image.convert("F") if image.mode == "F" else Image.fromarray(np.asarray(image, dtype=np.int32))
        elif image.has_transparency_data and image.convert("RGBA").getchannel("A").getextrema() != (255, 255):
            image = image.convert("RGBA")
        elif image.mode != "RGB":
            image = image.convert("RGB")
    total = hashlib.sha256(f"{image.mode} {image.width} ".encode())
    rows = max(_PIXELS_AT_ONCE // image.width, 1)
    for top in range(0, image.height, rows):
        total.update(image.crop((0, top, image.width, min(top + rows, image.height))).tobytes())
    return total.digest()[:DIGEST_BYTES]
