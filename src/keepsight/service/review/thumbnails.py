"""Each reviewed file's identity and thumbnail, kept so that a file is decoded once and not at each start."""

import io
import json
import sqlite3
import threading
from contextlib import suppress
from pathlib import Path

from keepsight.pictures.reduction import decode
from keepsight.pictures.rendering import Rendering

SIDE = 320  # pixels


def thumbnail(reduced: bytes, side: int = SIDE) -> bytes:
    """A JPEG of what the model is given. A browser never gets a user's own bytes."""
    image = decode(reduced)
    image.thumbnail((side, side))
    image.save(buffer := io.BytesIO(), "JPEG", quality=85)
    return buffer.getvalue()


def state_of(file: Path, rendering: Rendering) -> str:
    """It changes when the file does, or the way in which it is read."""
    status = file.stat()
    return json.dumps([status.st_size, status.st_mtime_ns, status.st_ino, rendering.stored()])


class Thumbnails:
    """Threads may share it."""

    def __init__(self, path: Path) -> None:
        self._lock = threading.Lock()
        with suppress(sqlite3.DatabaseError):
            self._database = _opened(path)
            return
        path.unlink()  # it is damaged, and holds nothing that cannot be made again
        self._database = _opened(path)

    def pixels_of(self, file: Path, state: str) -> bytes | None:
        return self._found("SELECT pixels FROM files WHERE path = ? AND state = ?", bytes(file), state)

    def get(self, pixels: bytes) -> bytes | None:
        return self._found("SELECT picture FROM pictures WHERE pixels = ?", pixels)

    def put(self, file: Path, state: str, pixels: bytes, picture: bytes) -> None:
        with self._lock, self._database:
            self._database.execute("REPLACE INTO files VALUES (?, ?, ?)", (bytes(file), state, pixels))
            self._database.execute("REPLACE INTO pictures VALUES (?, ?)", (pixels, picture))

    def _found(self, query: str, *values: object) -> bytes | None:
        with self._lock:
            row = self._database.execute(query, values).fetchone()
        return bytes(row[0]) if row else None


def _opened(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path, check_same_thread=False)
    database.executescript(
        "PRAGMA synchronous = OFF;"
        "CREATE TABLE IF NOT EXISTS files (path BLOB PRIMARY KEY, state TEXT, pixels BLOB);"
        "CREATE TABLE IF NOT EXISTS pictures (pixels BLOB PRIMARY KEY, picture BLOB);"
    )
    return database
