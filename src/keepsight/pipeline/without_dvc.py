"""Skip the stages whose inputs and outputs are as they were, in a folder that has neither Git nor DVC."""

import json
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from keepsight.artifacts.layout import Layout
from keepsight.artifacts.storage import Format, digest, digest_of
from keepsight.params import load
from keepsight.pipeline import graph

LEDGER = Format("keepsight-ledger", 1)
LEDGER_FILE = "ledger.json"


def reproduce(layout: Layout, until: str | None, execute: Callable[[str, Sequence[str], str], None]) -> None:
    """`execute(script, arguments, progress)` runs a stage. It counts as done only once it has ended."""
    params, ledger = load(layout.params), _Ledger(layout.root)
    stages = graph.expand(layout.root / graph.FILE, params, until)
    for number, stage in enumerate(stages, 1):
        values = {key: value for key, value in params.model_dump(mode="json").items() if key in stage.params}
        inputs = [values, ledger.digest(stage.deps)]
        if ledger.stages.get(stage.command) == [inputs, ledger.digest(stage.outs)]:
            continue
        for out in stage.outs:
            _remove(layout.root / out)
        script = graph.script_of(stage.command)
        assert script, "Keepsight's own dvc.yaml has only stage scripts"
        execute(*script, f"{number}/{len(stages)}")
        ledger.stages[stage.command] = [inputs, ledger.digest(stage.outs)]
        ledger.save()


class _Ledger:
    """What each stage last read and wrote. A file is read again only if the system says that it was touched."""

    def __init__(self, root: Path) -> None:
        stored = LEDGER.read(root / LEDGER_FILE) if (root / LEDGER_FILE).is_file() else {"stages": {}, "files": {}}
        self.stages: dict[str, Any] = stored["stages"]
        self._files: dict[str, Any] = {name: one for name, one in stored["files"].items() if (root / name).exists()}
        self._root = root

    def digest(self, names: Sequence[str]) -> str:
        paths = [path for name in names for path in (self._root / name, *sorted((self._root / name).rglob("*")))]
        files = [path for path in paths if path.is_file() and "__pycache__" not in path.parts]
        return digest_of(json.dumps([self._entry(path) for path in files]).encode())

    def save(self) -> None:
        draft = self._root / f"{LEDGER_FILE}.new"
        LEDGER.write(draft, {"stages": self.stages, "files": self._files})
        draft.replace(self._root / LEDGER_FILE)

    def _entry(self, path: Path) -> list[str]:
        """Small files are always read: two edits of one can fall within a tick of the clock."""
        name, status = path.relative_to(self._root).as_posix(), path.stat()
        if status.st_size < 2**16:
            return [name, digest(path)]
        marks = [status.st_size, status.st_mtime_ns, status.st_ino]
        if self._files.get(name, [None])[0] != marks:
            self._files[name] = [marks, digest(path)]
        return [name, self._files[name][1]]


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
