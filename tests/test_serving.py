"""`keepsight predict`, `keepsight export` and `keepsight.load`."""

import errno
import json
import os
import shutil
from pathlib import Path
from unittest import mock
from unittest.mock import ANY

import numpy as np
import pytest
from PIL import Image

import keepsight
import tiny
from keepsight.artifacts.storage import digest
from keepsight.commands import export as exporting
from keepsight.commands.project import template
from keepsight.errors import KeepsightError, exit_on_error
from keepsight.inference import files
from keepsight.methods import gda
from keepsight.pipeline import release
from projects import Project
from workspace import Workspace

NAMES = ("<script>", "=1+1", "cat", "dog, small")


@pytest.fixture(scope="module")
def finished(tmp_path_factory, clip):
    workspace = Workspace.create(tmp_path_factory.mktemp("served"), clip, NAMES, {}, method="gda")
    workspace.plan().train().summarise(with_report=True)
    tiny.write(workspace.layout.root, {"dvc.yaml": "", "stages/train.py": ""})
    return workspace


@pytest.fixture
def own(finished, tmp_path):
    return finished.copy(tmp_path / "w")


@pytest.fixture
def exported(finished, tmp_path):
    exporting.export(finished.layout, tmp_path / "model")
    return tmp_path / "model"


def test_predict_takes_files_folders_and_any_names(finished):
    project = Project(finished.layout.root)
    answers = json.loads(
        project.keepsight("predict", "sources/animals/test/cat", "sources/animals/test/=1+1/0.png", "--json")
    )
    assert [one["label"] for one in answers] == ["cat"] * 4 + ["=1+1"]
    assert answers[0] == {"path": "sources/animals/test/cat/0.png", "label": "cat", "id": "cat", "novelty": ANY}
    image = "sources/animals/test/dog, small/1.png"
    assert project.keepsight("predict", image, "--classes", 'CAT, "Dog, small"') == f"{image}\tDog, small\n"
    assert project.keepsight("predict", image, "--classes", "unicorn") == f"{image}\tunicorn\n"


def test_an_export_needs_no_project(own, tmp_path):
    exporting.export(own.layout, tmp_path / "model")
    shutil.rmtree(own.layout.root)
    model = keepsight.load(shutil.move(tmp_path / "model", tmp_path / "moved"))
    assert model.classes == list(NAMES)
    assert model.predict(tiny.picture("cat", 99)) == [{"path": None, "label": "cat", "id": "cat", "novelty": ANY}]
    card = (tmp_path / "moved/README.md").read_text()
    assert "1. &lt;script&gt;, =1+1" in card
    assert "Last accuracy" in card


def test_an_image_is_read_as_the_shards_read_it(tmp_path):
    large = tiny.picture("cat", 0).resize((900, 700))
    turned = Image.Exif()
    turned[0x0112] = 6
    large.save(tmp_path / "a.png", exif=turned)
    spool = files.Spool(tmp_path / "spool")
    from_file, opened = (
        blob.read() for blob in files.spooled([tmp_path / "a.png", Image.open(tmp_path / "a.png")], spool)
    )
    assert from_file == opened
    (tmp_path / "b.jpg").write_bytes(from_file)
    assert np.asarray(Image.open(tmp_path / "b.jpg")).shape == (658, 512, 3)


def test_bad_input_is_named_before_the_model_loads(exported, tmp_path):
    model, good = keepsight.load(exported), tiny.picture("cat", 0)
    tiny.write(tmp_path, {"photos/a.jpg": b"no", "empty/notes.txt": ""})
    with mock.patch("keepsight.learning.core.Core.load", side_effect=AssertionError):
        for arguments, message in [
            (
                ([tmp_path / "photos", tmp_path / "gone.png"],),
                r"(?s)2 image.*a\.jpg: not an image.*gone\.png: No such",
            ),
            ((tmp_path / "empty",), "There is no image in"),
            ((good, ["cat", "Cat"]), "different names"),
            ((good, "cat"), "as a list"),
            ((good, None, "what?"), "not a question"),
        ]:
            with pytest.raises(KeepsightError, match=message):
                model.predict(*arguments)


@pytest.mark.parametrize(
    "name",
    [
        "keepsight.json",
        "class_texts.safetensors",
        "checkpoint/state.safetensors",
        "backbone/open_clip_model.safetensors",
    ],
)
def test_a_truncated_export_is_named(exported, name):
    (exported / name).write_bytes((exported / name).read_bytes()[:-20])
    with pytest.raises(KeepsightError, match=f"{name} is cut short"):
        keepsight.load(exported).predict(tiny.picture("cat", 0))


def test_a_later_export_and_foreign_code_are_refused(exported):
    path = exported / "checkpoint/checkpoint.json"
    path.write_text(path.read_text().replace('"config": "', '"config": "import this\\n'))
    with pytest.raises(KeepsightError, match=r"not part of Keepsight \(import this\)"):
        keepsight.load(exported)
    path = exported / "keepsight.json"
    path.write_text(path.read_text().replace('"version": 3', '"version": 4'))
    with pytest.raises(KeepsightError, match="format version 4"):
        keepsight.load(exported)


def test_export_refuses_a_used_folder_and_a_half_finished_run(own, exported, tmp_path):
    with pytest.raises(KeepsightError, match="is in use"):
        exporting.export(own.layout, exported)
    own.copy(tmp_path / "other", method="prototype").plan().train()
    other = Project(tmp_path / "other")
    with pytest.raises(KeepsightError, match="no finished run"):
        other.keepsight("export", tmp_path / "new")


def test_an_earlier_releases_model_runs_but_not_that_of_an_edited_method(own):
    older = tiny.write(own.layout.root, {"gda.py": "as it once was"}) / "gda.py"
    trained = own.details()["stamp"]["code"]["keepsight.methods.gda"]
    assert trained == digest(Path(gda.__file__))
    for name in ("results/details.json", "work/checkpoints/task-3/checkpoint.json"):
        Project(own.layout.root).edit(name, trained, digest(older))
    with pytest.raises(KeepsightError, match=r"another version of keepsight\.methods\.gda"):
        exporting.last_run(own.layout)
    copy = {template.RECORD: template.record({"src/keepsight/methods/gda.py": older.read_bytes()})}
    pin = {release.PIN_FILE: json.dumps({"modules": {"keepsight.methods.gda": digest(older)}})}
    for known in (copy, pin):
        (own.layout.root / template.RECORD).unlink(missing_ok=True)
        tiny.write(own.layout.root, known)
        assert exporting.last_run(own.layout).bundle.checkpoint == own.layout.checkpoint(3)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's device that is always full")
def test_a_full_disk_is_named_and_leaves_finished_work_usable(own, finished, tmp_path, capsys):
    state = own.layout.checkpoint(3) / "state.safetensors"
    state.unlink()
    state.symlink_to("/dev/full")
    with pytest.raises(SystemExit), exit_on_error():
        own.call("train", only=3)
    assert capsys.readouterr().err.startswith("error: The disk is full.")
    state.unlink()
    own.call("evaluate", only=2)
    own.call("train", only=3)
    assert tiny.contents(own.layout.work) == tiny.contents(finished.layout.work)

    full = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with mock.patch.object(exporting, "write_text", side_effect=full), pytest.raises(OSError, match="No space"):
        exporting.export(own.layout, tmp_path / "out/model")
    assert not list((tmp_path / "out").iterdir())
