"""The import walk: every module that some code can reach, found by reading source and running none of it."""

import ast
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from importlib.util import resolve_name
from pathlib import Path

from keepsight.errors import KeepsightError


class Walk:
    def __init__(self, homes: Sequence[Path], packages: Sequence[Path]) -> None:
        """It follows imports into `packages`, and into any module or package in one of `homes`. Others end it."""
        self._homes, self._packages = homes, {package.name: package.parent for package in packages}
        # Each folder and module is read once, so a walk that must see an edit has to be a new one.
        self._listings: dict[Path, set[str]] = {}
        self._files: dict[str, Path | None] = {}
        self._imports: dict[str, set[str]] = {}

    def reached(self, starts: Iterable[str]) -> dict[str, Path]:
        """By module name."""
        found: dict[str, Path] = {}
        waiting, seen = list(starts), set()
        while waiting:
            name = waiting.pop()
            if name in seen or not name:
                continue
            seen.add(name)
            waiting.append(name.rpartition(".")[0])
            if path := self.file_of(name):
                found[name] = path
                if name not in self._imports:
                    self._imports[name] = _read(path, name)
                waiting += self._imports[name]
        return dict(sorted(found.items()))

    def libraries(self, modules: Iterable[str]) -> set[str]:
        """The top-level names at which the walk ended in these modules, which it has reached."""
        tops = {imported.partition(".")[0] for name in modules for imported in self._imports[name]}
        followed = {name.partition(".")[0] for name, path in self._files.items() if path}
        return tops - followed - sys.stdlib_module_names

    def file_of(self, name: str) -> Path | None:
        if name not in self._files:
            self._files[name] = self._search(name)
        return self._files[name]

    def _search(self, name: str) -> Path | None:
        top, parent = name.partition(".")[0], name.rpartition(".")[0]
        if parent and (above := self.file_of(parent)) and above.stem != "__init__":  # a name within a module
            return None
        for home in [self._packages[top]] if top in self._packages else self._homes:
            place = home.joinpath(*name.split("."))
            for path in (place / "__init__.py", place.with_suffix(".py")):
                # Where the file system ignores case, the class `Gda` would otherwise be found as a module.
                if path.is_file() and path.name in self._listing(path.parent):
                    return path
        return None

    def _listing(self, folder: Path) -> set[str]:
        if folder not in self._listings:
            self._listings[folder] = set(os.listdir(folder))  # noqa: PTH208 (no Path is needed for each)
        return self._listings[folder]


def imported_by(path: Path, home: Path) -> set[str]:
    """What the module in this file below `home` imports."""
    module = path.parent if path.stem == "__init__" else path.with_suffix("")
    return _read(path, ".".join(module.relative_to(home).parts))


def _read(path: Path, name: str) -> set[str]:
    """What one module imports. A name may also be that of a function or class in a module."""
    try:
        return _parse(path.read_bytes(), name if path.stem == "__init__" else name.rpartition(".")[0])
    except SyntaxError as error:
        raise KeepsightError(f"{path}, line {error.lineno}, is not valid Python: {error.msg}.") from error


@lru_cache(maxsize=1024)
def _parse(content: bytes, package: str) -> set[str]:
    names = set()
    imports_by_call = b"import_module" in content or b"__import__" in content
    for node in _executed(ast.parse(content), with_expressions=imports_by_call):
        names.update(_names_in(node, package))
    return names


def _executed(tree: ast.AST, with_expressions: bool) -> Iterator[ast.AST]:
    """All nodes, but for those under `if TYPE_CHECKING:`."""
    waiting = [tree]
    while waiting:
        node = waiting.pop()
        yield node
        if isinstance(node, ast.If) and _last_name(node.test) == "TYPE_CHECKING":
            waiting += node.orelse
        elif with_expressions or not isinstance(node, ast.expr):
            waiting += ast.iter_child_nodes(node)


def _names_in(node: ast.AST, package: str) -> list[str]:
    match node:
        case ast.Import(names):
            return [one.name for one in names]
        case ast.ImportFrom(module, names, level) if level <= len(package.split(".")) * bool(package):
            origin = resolve_name("." * level + (module or ""), package)
            return [origin, *(f"{origin}.{one.name}" for one in names if one.name != "*")]
        case ast.Call(function, [ast.Constant(str(name))]) if _last_name(function) in ("import_module", "__import__"):
            return [name]
    return []


def _last_name(node: ast.expr) -> str | None:
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", None)
