"""What a release stored must load, and answer as it did. tests/released.py says how the archives were made."""

import json
import shutil
import tarfile

import numpy as np
import pytest

import released
from keepsight.learning.checkpoint import Checkpoint
from workspace import REPOSITORY

SINGLE = "arcl area dfa-moe ewc finetune gda joint keepsight lora lwf moe-adapters prototype replay zero-shot"
EXPORTS = [
    *(f"single-{name}" for name in SINGLE.split()),
    *(f"multi-{name}" for name in ("declip", "finetune", "zero-shot")),
    *(f"{model}-{name}" for model in ("blip2", "smolvlm") for name in ("eca", "finetune", "joint", "lwf", "zero-shot")),
]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(REPOSITORY / "tests/releases/0.3.0.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_answers_as_it_did(stored, name):
    expected = json.loads((stored / "answers.json").read_text())[name]
    found = released.answers(stored / name, stored / "photos")
    assert found["said"] == expected["said"]
    for ours, theirs in zip(found["numbers"], expected["numbers"], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())


@pytest.mark.parametrize("name", [name for name in EXPORTS if name.startswith(("single", "multi"))])
def test_a_checkpoint_learns_one_more_task_under_its_own_settings(stored, encoded, scenes, tmp_path, name):
    kind, _, method = name.partition("-")
    workspace = {"single": encoded, "multi": scenes}[kind].copy(tmp_path / "later", method=method).plan()
    shutil.copytree(stored / name / "checkpoint", workspace.layout.checkpoint(2))
    workspace.train(3)
    before, after = (Checkpoint.load(workspace.layout.checkpoint(task)) for task in (2, 3))
    assert after.config == before.config
    assert after.classes == [*before.classes, "eel", "fox"]
