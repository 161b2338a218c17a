"""Several frozen vectors for each chosen image: its tokens, or inner features. They are read as needed."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np

from keepsight.artifacts.images import Blob
from keepsight.artifacts.storage import Format, damaged, write_arrays
from keepsight.metrics.arrays import Array

EMBEDDINGS = Format("keepsight-embeddings", 1)
INFO_FILE = "embeddings.json"
IMAGES_PER_FILE = 128
STORED_AS = np.dtype("<f2")


def write(folder: Path, embeddings: Iterable[Array]) -> None:
    """One [N, E] array for each image."""
    images = iter(embeddings)
    files: list[dict[str, object]] = []
    shape: tuple[int, ...] = ()
    while chunk := [one.astype(STORED_AS) for one in islice(images, IMAGES_PER_FILE)]:
        shape = chunk[0].shape
        path = folder / f"embeddings-{len(files):06d}.safetensors"
        size = len(write_arrays(path, {"embeddings": np.stack(chunk)}))
        files.append({"file": path.name, "images": len(chunk), "bytes": size, "each": chunk[0].nbytes})
    EMBEDDINGS.write(folder / INFO_FILE, {"files": files, "shape": shape})


def blobs(folder: Path) -> list[Blob]:
    """Each image's bytes. A file's one tensor fills its end."""
    found = []
    for one in EMBEDDINGS.read(folder / INFO_FILE)["files"]:
        path, each = folder / one["file"], one["each"]
        if path.stat().st_size != one["bytes"]:
            raise damaged(path)
        found += [Blob(path, one["bytes"] - left * each, each) for left in range(one["images"], 0, -1)]
    return found


def shape(folder: Path) -> list[int]:
    return list(EMBEDDINGS.read(folder / INFO_FILE)["shape"])


def read(blob: Blob, *shape: int) -> Array:
    """-> float32."""
    return np.frombuffer(blob.read(), STORED_AS).reshape(shape).astype(np.float32)
