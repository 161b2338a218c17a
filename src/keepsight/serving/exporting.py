"""`keepsight export`: the last finished run's model, as a folder that needs neither DVC nor the project."""

import shutil
import tempfile
from pathlib import Path

from keepsight import __version__
from keepsight.errors import KeepsightError
from keepsight.layout import Layout
from keepsight.learning.checkpoint import STATE_FILE, Checkpoint
from keepsight.report import markup, text
from keepsight.scenarios.results import DETAILS
from keepsight.serving import bundle, code
from keepsight.serving.bundle import Bundle
from keepsight.storage import require_whole, write_text


def project_model(layout: Layout) -> Bundle:
    found = Bundle.of_project(layout)
    code.require_known_code(Checkpoint.load(found.checkpoint), found.code)
    return found


def export(layout: Layout, target: Path) -> None:
    """The folder appears whole or not at all."""
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise KeepsightError(f"{target} is in use. Name a new or empty folder.")
    model = project_model(layout)
    for path in (model.checkpoint / STATE_FILE, *model.backbone.glob("*.safetensors")):
        require_whole(path)
    own = code.own_files(Checkpoint.load(model.checkpoint), model.code)
    target = target.absolute()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".export-") as scratch:
        draft = Path(scratch) / "model"
        copies = {draft / bundle.CODE / file: model.code / file for file in own}
        for name, folder in ((bundle.BACKBONE, model.backbone), (bundle.CHECKPOINT, model.checkpoint)):
            copies |= {draft / name / file.name: file for file in folder.iterdir()}
        for copy, original in copies.items():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(original, copy)
        model.save_own_files(draft)
        write_text(draft / "README.md", model_card(layout, bool(own)))
        draft.replace(target)


def model_card(layout: Layout, has_own_code: bool) -> str:
    details = DETAILS.read(layout.results / "details.json")
    stamp, plain = details["stamp"], markup.markdown
    trust = " --trust-code" * has_own_code
    data = [
        f"- {plain(name)}, {one['role']}: {plain(one['origin'])}; digest {one['scored_digest'][:12]}"
        for name, one in stamp["datasets"].items()
    ]
    return "\n".join(
        [
            f"# {plain(text.title(details))}\n",
            f"Exported by Keepsight {__version__}. It needs that version or a later one, and no network.\n",
            markup.indented(f"keepsight predict --model THIS_FOLDER{trust} IMAGE..."),
            "## Measured\n",
            markup.indented((layout.results / "summary.txt").read_text(encoding="utf-8")),
            "These figures hold for the data below. Other images, and other class names, were not measured.\n",
            "## Learned, task by task\n",
            *(f"{number}. {plain(', '.join(names))}" for number, names in enumerate(stamp["tasks"], 1)),
            "\n## Data and weights\n",
            *data,
            f"- Backbone: {plain(stamp['backbone'])}; digest {stamp['weights'][:12]}\n",
            "The folder holds the backbone's weights, so their licence and that of the data apply to it.\n",
            "## Settings\n",
            markup.indented(stamp["config"]),
        ]
    )
