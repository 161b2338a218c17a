"""Hold one of a project's methods to the contract."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from keepsight.backbones.fetch import save_backbone
from keepsight.backbones.names import Source
from keepsight.distributed.device import strict
from keepsight.errors import unknown
from keepsight.learning.configuration import imports, method_files
from keepsight.learning.own_code import OwnCode
from keepsight.params import SCENARIOS, Scenario
from keepsight.testing import models, samples
from keepsight.testing import second_device as stand_in
from keepsight.testing.contract import Trial, checks_of
from keepsight.testing.workspace import UPSTREAM, Workspace


def own_methods(project: str | os.PathLike[str] = ".") -> list[tuple[Scenario, str]]:
    """The scenario and name of each method in gin/ that imports code from outside Keepsight."""
    return [
        (scenario, name)
        for scenario in SCENARIOS
        for name, path in method_files(Path(project) / "gin", scenario).items()
        if any(not one.startswith("keepsight.") for one in imports(path.read_text(encoding="utf-8-sig")))
    ]


def check_method(
    method: str,
    scenario: Scenario = "class_incremental",
    project: str | os.PathLike[str] = ".",
    bindings: Sequence[str] = (),
    second_device: bool = False,
) -> None:
    """Train the method on a tiny random model, and raise one AssertionError that names every rule it breaks.

    With `second_device`, it runs on a stand-in for a GPU, where a tensor on the wrong device is an error too.
    """
    if scenario not in SCENARIOS:
        raise unknown("scenario", scenario, SCENARIOS)
    project, broken = Path(project).absolute(), []
    with tempfile.TemporaryDirectory() as folder, OwnCode(project / "src").active(), ExitStack() as place:
        if second_device:
            place.enter_context(stand_in.second_device())
        place.enter_context(strict())
        scratch = Path(folder)
        encoded = _encoded(scratch, scenario, project)
        trial = Trial(encoded.copy(scratch / "trained", method=method, bindings=list(bindings)))
        for check in checks_of(scenario):
            try:
                check(trial, scratch / check.__name__)
            except AssertionError as error:
                broken.append(f"- {check.__name__.replace('_', ' ')}: {error}")
    if broken:
        raise AssertionError("\n".join([f"{method} breaks the contract:", *broken]))


def _encoded(scratch: Path, scenario: Scenario, project: Path) -> Workspace:
    root, backbone = scratch / "encoded", scratch / "backbone"
    if scenario == "generation":
        decoding = {"caption_tokens": [1, 4], "answer_tokens": [1, 1], "beams": 1}
        source = Source("transformers", str(models.save_smolvlm(scratch / "model")), decoding=decoding)
        save_backbone("tiny-smolvlm", source, backbone)
        return Workspace.create(root, backbone, samples.texts(), {}, "smolvlm-256m", project, scenario=scenario)
    save_backbone("tiny-clip", Source("open_clip", f"local-dir:{models.save_clip(scratch / 'model')}"), backbone)
    learned = samples.scenes() if scenario == "multi_label" else samples.CLASSES
    return Workspace.create(root, backbone, learned, UPSTREAM, project=project, scenario=scenario)
