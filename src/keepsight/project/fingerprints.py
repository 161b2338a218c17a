"""The code that each stage runs, found by following its imports."""

import ast
import re
from collections.abc import Iterable
from pathlib import Path

from keepsight.errors import KeepsightError
from keepsight.layout import Layout
from keepsight.storage import digest, write_json

# They report, validate, name paths, hold settings or start processes, and cannot change a byte of an output.
NEUTRAL = {"__init__", "errors", "layout", "memory", "parallel", "params", "progress", "roles", "running"}
RUN_METHODS = ("train", "evaluate")


class Imports:
    def __init__(self, root: Path, scenario: str) -> None:
        self._root, self._scenario = root, scenario
        self._direct: dict[Path, list[Path]] = {}

    def of_stage(self, stage: str) -> set[Path]:
        """A method's own modules are left out, since its checkpoints carry their digests."""
        found = self.reached([self._root / "stages" / f"{stage}.py"])
        if stage in RUN_METHODS:
            library = self._root / "src/keepsight"
            methods = {*library.parent.rglob("*.py")} - {*library.rglob("*.py")} | {*library.glob("methods/**/*.py")}
            found |= {path for path in self.reached(methods) - methods if path.is_relative_to(library)}
        return found | {page for folder in {path.parent for path in found} for page in folder.glob("*.html")}

    def reached(self, starts: Iterable[Path]) -> set[Path]:
        found, waiting = set(), list(starts)
        while waiting:
            if (path := waiting.pop()) not in found and not self._is_neutral(path):
                found.add(path)
                waiting += self._direct.get(path) or self._direct.setdefault(path, self._imported_by(path))
        return found

    def _is_neutral(self, path: Path) -> bool:
        return path.stem in NEUTRAL and path.parent != self._root / "src"

    def _imported_by(self, path: Path) -> list[Path]:
        source, name = path.read_bytes(), path.relative_to(self._root).as_posix()
        try:
            tree = ast.parse(source)
        except SyntaxError as error:
            raise KeepsightError(f"{name}, line {error.lineno}, is not valid Python: {error.msg}.") from error
        steps = re.findall(rb'\bstep\(.*?, "(\w+)"\)', source)
        places = [self._root / "src/keepsight/scenarios" / self._scenario / step.decode() for step in steps]
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                places += [home.joinpath(*one.name.split(".")) for one in node.names for home in self._homes]
            elif isinstance(node, ast.ImportFrom):
                for home in [path.parents[node.level - 1]] if node.level else self._homes:
                    module = home.joinpath(*(node.module or "").split("."))
                    places += [module, *(module / one.name for one in node.names)]
        return [file for place in places if (file := place.with_suffix(".py")).is_file()]

    @property
    def _homes(self) -> list[Path]:
        return [self._root / "src", self._root]


def write(layout: Layout, scenario: str) -> None:
    """One file of digests for each stage's script."""
    imports = Imports(layout.root.resolve(), scenario)
    for stage in {script.stem for script in (layout.root / "stages").glob("*.py")} - NEUTRAL:
        names = sorted(path.relative_to(layout.root.resolve()).as_posix() for path in imports.of_stage(stage))
        write_json(layout.code / f"{stage}.json", {name: digest(layout.root / name) for name in names})
