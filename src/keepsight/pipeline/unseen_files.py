"""Refuse a method whose settings or code lie where DVC would not notice an edit."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from keepsight.artifacts.layout import Layout
from keepsight.errors import KeepsightError, brief
from keepsight.pipeline import digests, release
from keepsight.pipeline.fingerprints import Fingerprints

_INCLUDE = re.compile(r"""^\s*include\s*(['"])(.+?)\1""", re.MULTILINE)
_HIDDEN = "DVC follows no link to a folder, and passes over what .dvcignore names."


def require_seen_includes(layout: Layout, method: str) -> None:
    """At any depth. gin takes an included path from the project's folder."""
    waiting, seen = sorted((layout.root / "gin").rglob(f"{method}.gin")), None
    for path in waiting:
        for _, name in _INCLUDE.findall(path.read_text("utf-8-sig", errors="replace")):
            seen = seen or _seen(layout)
            included = Path(os.path.normpath(layout.root / name))
            if included not in seen:
                raise KeepsightError(
                    f"{path.name} includes {name}. That must be a file under gin/, so that an edit reruns the "
                    f"method. Move it to gin/{Path(name).stem}.inc, and include that path. {_HIDDEN}"
                )
            if included not in waiting:
                waiting.append(included)


def require_seen_modules(layout: Layout, imports: Iterable[str]) -> None:
    starts = [name for name in imports if not name.startswith("keepsight.")]  # the library imports no user's module
    reached = digests.walk_of(layout.root).reached(starts).values()
    own = {
        path
        for path in reached
        if not path.is_relative_to(release.PACKAGE) and path.is_relative_to(layout.root / "src")
    }
    if own and (unseen := sorted(path.relative_to(layout.root) for path in own - _seen(layout))):
        raise KeepsightError(f"An edit of {brief(unseen, 3)} would rerun nothing. {_HIDDEN} Copy the files into src/.")


def _seen(layout: Layout) -> set[Path]:
    return {layout.root / file for file in Fingerprints(layout).files(["gin", "src"])}
