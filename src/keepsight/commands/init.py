"""`keepsight init`: make a Git and DVC project that holds the user's choices, and pins this release."""

import shutil
from pathlib import Path

import keepsight
from keepsight.artifacts.layout import Layout
from keepsight.commands.project import params_file, pinned, presets, template
from keepsight.commands.project.tools import git
from keepsight.distributed.device import native_precision
from keepsight.errors import KeepsightError
from keepsight.pipeline import release
from keepsight.pipeline.with_dvc import repository


def create(target: Path, vendored: bool = False) -> None:
    target = target.absolute()
    existed = target.exists()
    if existed and any(target.iterdir()):
        raise KeepsightError(f"{target} is not empty. Name a new or empty folder.")
    target.mkdir(parents=True, exist_ok=True)
    try:
        _fill(Layout(target), vendored)
    except BaseException:
        shutil.rmtree(target)
        if existed:
            target.mkdir()
        raise


def _fill(layout: Layout, vendored: bool) -> None:
    for name, content in template.installed(vendored).items():
        (layout.root / name).parent.mkdir(parents=True, exist_ok=True)
        (layout.root / name).write_bytes(content)
    # A clone's params may have been changed since it was made.
    machine = {"precision": native_precision()}
    params_file.update(layout.params, presets.preset_values(layout, "starter") | machine)
    shutil.copytree(release.starter_data(layout.root), layout.data)

    git(layout.root, "init", "--quiet")
    with repository(layout.root, new=True) as repo, repo.config.edit() as config:
        config["core"]["analytics"] = False
    pinned.pin(layout)
    git(layout.root, "add", "--all")
    # DVC experiments need a first commit, also where Git has not been told who the user is.
    known = git(layout.root, "config", "--default", "", "user.email").strip()
    identity = () if known else ("-c", "user.name=Keepsight", "-c", "user.email=keepsight@localhost")
    git(
        layout.root,
        *identity,
        "commit",
        "--quiet",
        "--message",
        f"{template.FIRST_COMMIT} {keepsight.__version__} project",
    )
