"""All the images under a path, as photos without classes. Their folders and any tables say nothing."""

from pathlib import Path

from keepsight.artifacts.images import Blob
from keepsight.artifacts.store import NO_CLASS
from keepsight.data.readers import archives
from keepsight.data.readers.listing import Entry, Listing, is_image, nfc, walk
from keepsight.errors import KeepsightError


def read(path: Path, scratch: Path, zip_encoding: str | None = None) -> Listing:
    """`path` is a folder, an archive or one image. The listing's bytes may lie in `scratch`."""
    path = root = path.expanduser().absolute()
    if not path.exists():
        raise KeepsightError(f"{path} does not exist.")
    if path.is_file() and archives.is_archive(path):
        root = archives.Unpacker(scratch / "unpacked", zip_encoding).unpack(path)
    root, files = (root, list(walk(root))) if root.is_dir() else (root.parent, [root])
    sources = {file: nfc(file.relative_to(root).as_posix()) for file in files}
    found = listing({source: Blob(file) for file, source in sources.items() if is_image(file)})
    if not found.entries:
        raise KeepsightError(f"There is no image in {path}. Name a folder or an archive of photos.")
    if others := [source for file, source in sources.items() if not is_image(file)]:
        found.left_out["they are no images"] = others
    return found


def listing(photos: dict[str, Blob]) -> Listing:
    """`photos` are by the name that messages give them."""
    entries = [Entry("train", NO_CLASS, source, blob) for source, blob in photos.items()]
    return Listing("photos without classes", entries, names={NO_CLASS: NO_CLASS})
