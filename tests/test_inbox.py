"""Photos without classes, in a project and in an estimator. Test photos are never among them."""

import io
import json

import numpy as np
import pytest

import tiny
from keepsight import Classifier, KeepsightError
from keepsight.artifacts.checkpoint import Checkpoint
from keepsight.artifacts.details import Details


def pictures(names, numbers):
    return {f"{name}-{number}.png": tiny.encoded(tiny.picture(name, number)) for name in names for number in numbers}


def saved_again(image):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=98, subsampling=0)
    return file.getvalue()


def taken(project):
    files = project.layout.run_files(project.params.task_count)
    return [Checkpoint.load(folder).training["log"].get("unlabelled") for folder in files.checkpoint_folders]


def test_an_inbox_is_learned_without_test_photos_and_strangers_retrain_nothing(project, clip_source, tmp_path):
    project.add("animals", tiny.CLASSES[:3])  # each has the training photos 0 to 5, and then the test photos
    model = ("--backbone", f"local-dir:{clip_source}", "--image-size", 0, "--precision", "float32")
    fresh = pictures(tiny.CLASSES[:4], range(20, 25))
    leaks = pictures(["ant"], [0, 6]) | {"copy/of a test photo.jpg": saved_again(tiny.picture("bee", 6))}
    files = fresh | leaks | {"again.png": fresh["ant-20.png"], "broken.jpg": b"no", "notes.txt": "hello"}
    said = project.keepsight("add", "inbox", tiny.write(tmp_path / "inbox", files), "--no-classes")
    assert "24 photo(s) without classes" in said
    assert "broken.jpg" in said
    project.keepsight("use", "classifier", *model, "--downstream", "animals", "--upstream", "", "--unlabelled", "inbox")
    project.run("metrics")
    assert taken(project) == [20]
    assert Details.load(project.layout.results).stamp.unlabelled

    labelled = {
        f"{'test' if number == 24 else 'train'}/dog/{number}.png": fresh[f"dog-{number}.png"] for number in (22, 23, 24)
    }
    project.keepsight("add", "dogs", tiny.write(tmp_path / "dogs", labelled))
    project.keepsight("use", "--append", "dogs")
    assert "train 1" not in project.run("metrics")
    assert taken(project) == [20, 17]

    twins = {f"{number}.png": tiny.scene(["ant"] * 3 + ["yak"], number) for number in range(30, 46)}
    project.keepsight("add", "twins", tiny.write(tmp_path / "twins", twins), "--no-classes")
    project.keepsight("use", "--strangers", "twins")
    assert not {"train 1", "changes"} & set(project.run())
    rows = json.loads(project.keepsight("predict", tmp_path / "twins", "--reject", "--json"))
    assert {(row["label"], row["novelty"]) for row in rows} == {(None, 1.0)}

    project.keepsight("export", tmp_path / "model")
    loaded, asked = Classifier.load(tmp_path / "model"), list(pictures(tiny.CLASSES[:4], [50]).values())
    before = loaded.predict_proba(asked)
    np.testing.assert_allclose(loaded.rename("dog", "dog").predict_proba(asked), before, atol=2e-3)
    assert loaded.predict(list(twins.values()), reject=True).tolist() == [None] * 16
    assert json.loads(project.keepsight("validate", "--folds", 2, "--json"))["unlabelled"] == 17


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--method", "gda", "--unlabelled", "inbox"], "gda cannot learn from unlabelled photos"),
        (["--method", "keepsight", "--append", "inbox"], "inbox has no classes"),
        (["--unlabelled", "inbox", "--strangers", "inbox"], "can have no other part"),
        (["--strangers", "inbx"], "Unknown dataset"),
    ],
)
def test_a_wrong_use_of_plain_photos_is_refused(project, tmp_path, options, words):
    project.keepsight("add", "inbox", tiny.write(tmp_path / "inbox", pictures(["ant"], range(2))), "--no-classes")
    with pytest.raises(KeepsightError, match=words):
        project.keepsight("use", *options)


def test_an_estimator_keeps_its_inbox_through_later_changes(clip_source, tmp_path):
    def new(method="keepsight"):
        return Classifier(f"local-dir:{clip_source}", method, precision="float32")

    names, inbox = tiny.CLASSES[:3], list(pictures(tiny.CLASSES[:4], range(20, 25)).values())
    X, asked = [tiny.picture(name, 0) for name in names], [tiny.scene(names[:2], number) for number in range(3)]
    at_once = new().fit(X, names, unlabelled=[*inbox, X[0]])
    assert np.abs(at_once.predict_proba(asked) - new().fit(X, names).predict_proba(asked)).max() > 0.01
    new().fit(X[:2], names[:2], unlabelled=inbox[:7]).save(tmp_path / "model")
    stepwise = Classifier.load(tmp_path / "model").partial_fit(X[2:], names[2:]).partial_fit([], [], unlabelled=inbox)
    np.testing.assert_allclose(stepwise.predict_proba(asked), at_once.predict_proba(asked), atol=1e-3)
    np.testing.assert_allclose(at_once.predict_proba(asked[:1]), at_once.predict_proba(asked)[:1], atol=1e-4)
    with pytest.warns(UserWarning, match="has learned 2 of these 2"):
        at_once.score(inbox[:2], ["ant", "ant"])
    with pytest.raises(KeepsightError, match="cannot learn from unlabelled"):
        new("gda").fit(X, names, unlabelled=inbox)
    with pytest.raises(KeepsightError, match="In `unlabelled`"):
        new().fit(X, names, unlabelled=[b"no"])
