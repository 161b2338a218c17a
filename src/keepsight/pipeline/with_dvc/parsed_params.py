"""DVC parses params.yaml seven times for each stage. That file lists the tasks, so the time grows with their square."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dvc.dependency import param


@contextmanager
def remembering() -> Iterator[None]:
    """Meanwhile, DVC reads the same keys from the same bytes only once."""
    read = param.read_param_file
    known: dict[object, Any] = {}

    def read_once(fs: Any, path: str, key_paths: list[str] | None = None, **options: Any) -> Any:
        content = fs.read_bytes(path)
        key = path, content, tuple(key_paths or ()), tuple(options.items())
        if key not in known:
            values = read(fs, path, key_paths, **options)
            if fs.read_bytes(path) != content:  # it was edited meanwhile
                return values
            known[key] = values
        return copy.deepcopy(known[key])

    param.read_param_file = read_once
    try:
        yield
    finally:
        param.read_param_file = read
