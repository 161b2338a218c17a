"""`make run`: from a fresh clone to a printed summary."""

import yaml

from keepsight.backbones import fetch, names
from keepsight.backbones.device import native_precision
from keepsight.errors import exit_on_error
from keepsight.layout import Layout
from keepsight.params import Params, load
from keepsight.project import params_file, pinned
from keepsight.project.tools import dvc, dvc_repro, find_project, git


def main() -> None:
    layout = find_project()
    if not (layout.root / ".git").exists():  # an unpacked download, in which DVC would not start
        git(layout.root, "init", "--quiet")
    if not (layout.root / ".dvc").is_dir():
        dvc(layout.root, "init", "--quiet")
    params = load(layout.params)
    pinned.put_in_place(layout)
    # Once this backbone has results, here or in a remote, it and the precision stay.
    if not _has_results(layout, params.backbone):
        params_file.update(layout.params, fit_to_machine(layout, params))
    dvc_repro(layout.root)
    print("\n" + (layout.results / "summary.txt").read_text(encoding="utf-8") + "\nThe report: results/report.html")


def fit_to_machine(layout: Layout, params: Params) -> dict[str, str]:
    """The params that must change here. This is the only place where a backbone is ever swapped."""
    changes: dict[str, str] = {}
    if (precision := native_precision()) != params.precision:
        print(f"Setting `precision: {precision}` in params.yaml, which suits this machine.", flush=True)
        changes["precision"] = precision
    if params.backbone == names.DEFAULT:
        catalogue = layout.pipeline / "backbones.yaml"
        try:
            fetch.download(names.DEFAULT, names.resolve(names.DEFAULT, catalogue))
        except fetch.WeightsUnavailableError:
            fetch.download(names.FALLBACK, names.resolve(names.FALLBACK, catalogue))  # with no hub at all, stop
            print(
                f"The hub did not give the weights of {names.DEFAULT}. Setting `backbone: {names.FALLBACK}` in "
                "params.yaml.\nIt is a real pretrained model, but weaker than CLIP: do not set its figures beside "
                "a paper's.",
                flush=True,
            )
            changes["backbone"] = names.FALLBACK
    return changes


def _has_results(layout: Layout, backbone: str) -> bool:
    lock = layout.root / "dvc.lock"
    stage = yaml.safe_load(lock.read_bytes())["stages"].get("backbone") if lock.is_file() else None
    return bool(stage and stage["params"]["params.yaml"]["backbone"] == backbone)


if __name__ == "__main__":
    with exit_on_error():
        main()
