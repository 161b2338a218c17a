"""`make run`: from a fresh clone to a printed summary."""

from keepsight import yaml_reader
from keepsight.artifacts.layout import Layout
from keepsight.commands.project import params_file, pinned, presets
from keepsight.commands.project.locking import locked
from keepsight.commands.project.tools import dvc, find_project, git
from keepsight.errors import exit_on_error
from keepsight.params import Params, load
from keepsight.pipeline import runner


def main() -> None:
    with locked(layout := find_project()):
        prepare(layout)
        runner.reproduce(layout)
    print("\n" + (layout.results / "summary.txt").read_text(encoding="utf-8") + "\nThe report: results/report.html")


def prepare(layout: Layout) -> None:
    """Give a fresh clone its data and a precision. The backbone stays, whatever becomes of its download."""
    # DVC would not start in an unpacked download, nor after a `git init` that was broken off.
    history = layout.root / ".git"
    if not (history.is_file() or all((history / name).exists() for name in ("HEAD", "objects", "refs"))):
        git(layout.root, "init", "--quiet")
    if not (layout.root / ".dvc").is_dir():
        dvc(layout.root, "init", "--quiet")
    with locked(layout):
        params = load(layout.params)
        pinned.put_in_place(layout)
        # Once this backbone has results, here or in a remote, the precision stays.
        if not _has_results(layout, params.backbone):
            fit_precision(layout, params)


def fit_precision(layout: Layout, params: Params) -> None:
    """A paper's protocol keeps the precision that its preset names."""
    precision = presets.suited_precision(layout, params.model_dump())
    if precision != params.precision and not presets.names_precision(layout, params.model_dump()):
        print(f"Setting `precision: {precision}` in params.yaml, which suits this machine.", flush=True)
        params_file.update(layout.params, {"precision": precision})


def _has_results(layout: Layout, backbone: str) -> bool:
    lock = layout.root / "dvc.lock"
    if not lock.is_file():
        return False
    content = yaml_reader.parse(lock.read_bytes()) or {}
    stage = content.get("stages", {}).get("backbone")
    return bool(stage and stage["params"]["params.yaml"]["backbone"] == backbone)


if __name__ == "__main__":
    with exit_on_error():
        main()
