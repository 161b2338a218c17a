"""`keepsight refresh`: merge the installed release into a project, around the user's edits."""

import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from keepsight import __version__
from keepsight.errors import KeepsightError, brief
from keepsight.layout import Layout
from keepsight.params import read_document
from keepsight.project import params_file, presets, template


@dataclass
class Changes:
    contents: dict[str, bytes | None] = field(default_factory=dict)  # None removes a file
    merged: list[str] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)  # changed on both sides, with no lines to merge


def refresh(layout: Layout) -> tuple[str, bool]:
    """Returns what it did, and whether conflicts are left. A full disk changes nothing: all is written aside first."""
    if template.PACKAGE.is_relative_to(layout.root / "src"):
        raise KeepsightError(
            "The installed Keepsight is this project's own src/. Install the new release, and refresh with that."
        )
    if not (earlier := template.releases(layout.root)):
        raise KeepsightError(
            "This project's first commit was not made by `keepsight init`, so its own edits cannot be told from the "
            "release's files. In a clone of Keepsight, use `git pull`."
        )
    new, staging = template.installed(), layout.root / ".dvc" / "tmp"
    staging.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=staging) as folder:
        scratch = Path(folder)
        changes = _changes(layout.root, earlier[0], new, scratch)
        contents = changes.contents | {
            template.RECORD: template.record(new)
        }  # last: a broken-off refresh can be repeated
        for number, content in enumerate(contents.values()):
            (scratch / str(number)).write_bytes(content or b"")
        for number, (name, content) in enumerate(contents.items()):
            target = layout.root / name
            if content is None:
                target.unlink()
            else:
                target.parent.mkdir(parents=True, exist_ok=True)
                (scratch / str(number)).replace(target)
    present = read_document(layout.params)
    if missing := {key: value for key, value in presets.defaults().items() if key not in present}:
        params_file.update(layout.params, missing)
    return _report(changes, list(missing)), bool(changes.conflicts)


def _changes(root: Path, old: template.Files, new: template.Files, scratch: Path) -> Changes:
    changes = Changes()
    for name in sorted({*old, *new} - {"params.yaml"}):
        base, theirs = old.get(name), template.comparable(new[name]) if name in new else None
        ours = template.comparable((root / name).read_bytes()) if (root / name).is_file() else None
        if ours and base and not ours.startswith(b"\0") and b"\r\n" not in base:
            ours = ours.replace(b"\r\n", b"\n")  # an editor's line endings are no edit
        if theirs in (base, ours):
            continue
        if ours == base:
            changes.contents[name] = new.get(name)
        elif ours is None or theirs is None or b"\0" in ours + theirs:
            changes.kept.append(name)
        else:
            changes.contents[name], clean = _merged(ours, base or b"", theirs, scratch)
            (changes.merged if clean else changes.conflicts).append(name)
    return changes


def _merged(ours: bytes, base: bytes, theirs: bytes, scratch: Path) -> tuple[bytes, bool]:
    sides = {"yours": ours, "before": base, f"keepsight-{__version__}": theirs}
    for name, content in sides.items():
        (scratch / name).write_bytes(content)
    done = subprocess.run(["git", "merge-file", "--stdout", *sides], cwd=scratch, capture_output=True, check=False)
    if not 0 <= done.returncode <= 127:  # up to there, it counts conflicts
        raise KeepsightError(done.stderr.decode(errors="replace").strip())
    return done.stdout, done.returncode == 0


def _report(changes: Changes, new_keys: list[str]) -> str:
    if not (changes.contents or changes.kept or new_keys):
        return f"This project already has Keepsight {__version__}."
    lines = [f"Refreshed {len(changes.contents)} file(s) to Keepsight {__version__}."]
    for words, names in (
        ("Merged with your edits", changes.merged),
        ("Left as you have them, though the release changed or removed them", changes.kept),
        ("New in params.yaml", new_keys),
        ("Both you and the release changed the same lines. Choose between the <<<<<<< marks in", changes.conflicts),
    ):
        lines += [f"{words}: {brief(names, 100)}."] if names else []
    return "\n".join(
        [*lines, "Review it with `git diff`, and commit. `dvc repro` then reruns the stages that it affects."]
    )
