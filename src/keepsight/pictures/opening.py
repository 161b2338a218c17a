"""Open an image file with Pillow, within the limits, and turn it upright."""

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from keepsight.errors import KeepsightError

MAX_PIXELS = 80_000_000
TOO_LARGE = f"larger than the limit of {MAX_PIXELS:,} pixels"
MAX_ASPECT = 500  # a backbone scales the shorter side to its own size, and the longer one grows with it
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF")  # those that Pillow reads by itself
# Each of Pillow's plugins reports a malformed file in its own way.
_MALFORMED = (OSError, ValueError, SyntaxError, EOFError, TypeError, LookupError, RuntimeError, struct.error)
_TO_UPRIGHT = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_JPEG_END = b"\xff\xd9"
_UNDECODED = (128, 128, 128)  # what libjpeg puts where the data has run out


class BadImageError(KeepsightError):
    """The bytes are not an image that can be used."""


@contextmanager
def naming_faults() -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError as error:
        raise BadImageError(f"not an image in a known format ({', '.join(FORMATS)}, HEIC)") from error
    except _MALFORMED as error:
        raise BadImageError(" ".join(str(error).split())) from error


def open_header(data: bytes) -> ImageFile.ImageFile:
    """The image with its pixels still unread, so that a huge one is refused at no cost."""
    try:
        image = _open(data)
    except Image.DecompressionBombError as error:
        raise BadImageError(TOO_LARGE) from error
    require_within_limits(*image.size)
    if image.format in ("JPEG", "MPO"):
        image.decodermaxblock = len(data)  # between two blocks, a thread would have to wait for Python's lock
    return image


def upright(image: Image.Image) -> Image.Image:
    """Loaded, and turned as its EXIF tag says. The given image stays as it is."""
    with naming_faults():
        require_within_limits(*image.size)
        image.load()
        # `ImageOps.exif_transpose` would write the EXIF block anew, which fails on any tag of an unexpected type.
        return turned(image, orientation(image))


def turned(image: Image.Image, exif_orientation: int) -> Image.Image:
    turn = _TO_UPRIGHT.get(exif_orientation)
    return image if turn is None else image.transpose(turn)


def orientation(image: Image.Image) -> int:
    """The EXIF orientation. It is 1 for an upright image, and 0 if the tag cannot be read."""
    try:
        value = image.getexif().get(ExifTags.Base.Orientation, 1)
    except _MALFORMED:
        return 0
    return int(value) if value in range(9) else 0


def with_end_marker(jpeg: bytes) -> Image.Image | None:
    """The upright image of a JPEG that lacks only its end marker, or None if a part of the picture is missing too.

    A whole picture reads nothing beyond its own data, so it comes out the same whatever follows that. A progressive
    file can also be cut between two of its passes, which this would not show.
    """
    try:
        first, second = (open_header(jpeg + filler * 32 + _JPEG_END) for filler in (b"\x00", b"\xa5"))
        last_pixel = first.convert("RGB").getpixel((first.width - 1, first.height - 1))
        if first.info.get("progressive") or first.tobytes() != second.tobytes() or last_pixel == _UNDECODED:
            return None
    except _MALFORMED:
        return None
    return upright(first).copy()


def require_within_limits(width: int, height: int) -> None:
    if not width * height:
        raise BadImageError("it has no pixels")
    if width * height > MAX_PIXELS:
        raise BadImageError(TOO_LARGE)
    if max(width, height) > MAX_ASPECT * min(width, height):
        raise BadImageError(
            f"{width} by {height} pixels, and the limit is a side {MAX_ASPECT} times as long as the other"
        )


def _open(data: bytes) -> ImageFile.ImageFile:
    try:
        return Image.open(io.BytesIO(data), formats=FORMATS)
    except UnidentifiedImageError:
        if data[4:8] != b"ftyp":  # how a HEIC file begins
            raise
        from pillow_heif import register_heif_opener  # loads its codecs, which most datasets never need

        register_heif_opener()  # libheif turns an image upright itself, and resets the EXIF orientation
        return Image.open(io.BytesIO(data), formats=["HEIF"])


# MAX_PIXELS is below Pillow's threshold, so its warning would only repeat our error.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
