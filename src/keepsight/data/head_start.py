"""Large photos that were reduced while they were checked, so that a run in the same process decodes none again."""

from keepsight.artifacts.storage import digest_of
from keepsight.pictures.pages import Original, is_plain
from keepsight.pictures.reduction import MAX_SHORTER_SIDE, as_file, reduced_file
from keepsight.pictures.rendering import WHOLE, Rendering

_MOST_FILES = 500  # of about 0.2 MB each
_files: dict[str, tuple[str, bytes]] = {}  # by the digest of the file that each was made from


def keep(data: bytes, image: Original) -> None:
    """`image` is the `original` of `data`. A plain one comes out the same in any range of values."""
    if is_plain(image) and min(image.size) > MAX_SHORTER_SIDE and len(_files) < _MOST_FILES:
        _files[digest_of(data)] = as_file(data, image, WHOLE)


def reduced(data: bytes, rendering: Rendering) -> tuple[str, bytes]:
    """What `reduced_file` gives."""
    kept = _files.pop(digest_of(data), None) if _files else None
    return kept if kept and rendering.preparation == "whole" else reduced_file(data, rendering)
