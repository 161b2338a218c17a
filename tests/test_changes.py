"""A classifier's second week: one more class, more photos, corrections, edits, and undoing them."""

import csv
import json
import shutil

import numpy as np
import pytest
import torch

import tiny
from keepsight.artifacts import store
from keepsight.artifacts.checkpoint import STATE_FILE, Checkpoint
from keepsight.artifacts.features import Features
from keepsight.commands.init import create
from keepsight.data.ingest import Choices, ingest
from keepsight.data.readers import detection
from keepsight.errors import KeepsightError
from keepsight.params import chain
from projects import Project
from workspace import Workspace

GRADIENT_FREE = ["zero-shot", "prototype", "gda", "keepsight", "keepsight-v1", "rail", "proker", "ranpac"]
SMALL = {"proker": ["view_count = 1"], "ranpac": ["width = 200"]}


def photos(names, train=range(20, 24), test=range(30, 32), style=""):
    """Pictures that `tiny.files` does not have."""
    numbers = {"train": train, "test": test}
    return {
        f"{split}/{name}/{n}.png": tiny.encoded(tiny.picture(style + name, n))
        for split in numbers
        for name in names
        for n in numbers[split]
    }


def changed(source, root, appended=(), edits=(), method="keepsight", tasks=1):
    """`appended` has each dataset's files, by its name."""
    upstream = source.params.upstream[1:2]
    values = {"appended": list(appended), "appending": "update", "edits": list(edits), "upstream": upstream}
    steps = chain(tasks + len(appended) + len(edits))
    workspace = source.copy(root, method=method, bindings=SMALL.get(method, []), tasks=steps, **values)
    for name in appended:
        listing = detection.read(tiny.write(root / "sources" / name, appended[name]), root)
        ingest(listing, Choices(), workspace.layout.data / name)
    return workspace.plan().train()


def state(workspace, task):
    return (workspace.layout.checkpoint(task) / STATE_FILE).read_bytes()


@pytest.mark.parametrize("method", GRADIENT_FREE)
def test_adding_and_then_removing_a_class_gives_the_model_from_before(encoded, tmp_path, method):
    edit = {"after": "owls", "remove": ["Owl"]}
    workspace = changed(encoded, tmp_path / "w", {"owls": photos(["owl"])}, [edit], method, tasks=2)
    assert state(workspace, 4) == state(workspace, 2)
    assert [len(Checkpoint.load(workspace.layout.checkpoint(task)).classes) for task in (2, 3, 4)] == [6, 7, 6]


@pytest.fixture(scope="module")
def mislabelled(tmp_path_factory, clip):
    files = tiny.files()
    files["train/bee/stray.png"] = files.pop("train/fox/5.png")
    files["test/ant/stray.png"] = files.pop("test/fox/3.png")
    files["train/cat/junk.png"] = tiny.encoded(tiny.picture("junk", 0))
    return Workspace.create(tmp_path_factory.mktemp("mislabelled"), clip, files, {})


@pytest.mark.parametrize("method", [one for one in GRADIENT_FREE if one != "proker"])
def test_a_correction_gives_the_scores_of_a_clean_run(encoded, mislabelled, tmp_path, method):
    """ProKeR's views are drawn by an image's position, which differs here."""
    rows = [["train/bee/stray.png", "fox"], ["test/ant/stray.png", "fox"], ["train/cat/junk.png", None]]
    edit = {"after": "animals", "correct": [["animals", *row] for row in rows]}
    mended = changed(mislabelled, tmp_path / "mended", edits=[edit], method=method, tasks=2)
    clean = changed(encoded, tmp_path / "clean", method=method, tasks=2)
    (test, classes), *_ = clean.scored(2)
    found, expected = mended.load(3).score(test.images, classes), clean.load(2).score(test.images, classes)
    scale = 0.1 if method == "keepsight" else 1e-4  # its temperature depends on which images are held out together
    torch.testing.assert_close(found, expected, rtol=scale, atol=1e-4 * expected.abs().max().item())
    assert mended.summarise()["last_accuracy"] == clean.summarise()["last_accuracy"]


def test_the_report_finds_wrong_labels_and_confusions(mislabelled, tmp_path):
    workspace = changed(mislabelled, tmp_path / "w")
    workspace.summarise(with_report=True)
    suspects, confusions = (
        list(csv.reader((workspace.layout.results / f"review/{name}.csv").read_text("utf-8-sig").splitlines()))
        for name in ("suspects", "confusions")
    )
    assert suspects[0] == ["dataset", "image", "label", "suggested", "new_label"]
    assert ["animals", "train/bee/stray.png", "bee", "fox", "fox"] in suspects[1:3]
    assert len(suspects) <= 3
    assert confusions[1:] == [["animals", "test/ant/stray.png", "ant", "fox", ""]]
    assert "ant, taken for fox: 1" in (workspace.layout.results / "report.html").read_text()


@pytest.mark.parametrize("method", ["keepsight", "gda", "rail"])
def test_more_photos_and_a_new_class_give_the_model_of_all_at_once(encoded, clip, tmp_path, method):
    more = photos(["cat", "owl"])
    stepwise = changed(encoded, tmp_path / "w", {"more": more}, method=method)
    together = Workspace.create(
        tmp_path / "all", clip, tiny.files() | more, {"far": ("a", "b")}, method=method, tasks=chain(1)
    )
    (test, classes), _ = together.plan().train().scored(1)
    found, expected = stepwise.load(2).score(test.images, classes), together.load(1).score(test.images, classes)
    torch.testing.assert_close(found, expected, rtol=1e-2, atol=1e-3 * expected.abs().max().item())


def test_known_photos_are_not_encoded_again_and_a_test_image_never_trains(encoded, tmp_path):
    grown = tiny.files() | photos(["cat"])
    grown["train/dog/copy.png"], grown["test/eel/copy.png"] = grown["test/dog/0.png"], grown["train/eel/0.png"]
    workspace = changed(encoded, tmp_path / "w", {"grown": grown})
    assert [
        len(Features.load(one("grown")).ids) for one in (workspace.layout.features, workspace.layout.zero_shot)
    ] == [4, 2]
    notes = "\n".join(workspace.summarise(with_report=True)["notes"])
    assert "grown has 62 image(s) that the run already has" in notes
    assert "train/dog/copy.png = animals's test image test/dog/0.png" in notes
    with pytest.raises(KeepsightError, match="again has no training image that the run does not have"):
        changed(encoded, tmp_path / "again", {"again": tiny.files()})


def test_merged_and_renamed_classes_keep_their_ids_and_later_photos(encoded, tmp_path):
    edit = {"after": "animals", "merge": [["ant", "fox"]], "rename": [["fox", "=wolf"]], "remove": ["bee"]}
    workspace = changed(encoded, tmp_path / "w", {"late": photos(["ant", "fox"], [20], ())}, [edit], "zero-shot")
    gda = workspace.copy(tmp_path / "gda", method="gda").plan().train()
    summary = gda.summarise(with_report=True)
    model, _ = gda.exported(tmp_path / "model")
    assert model.classes == ["cat", "dog", "eel", "=wolf"]
    (row,) = model.predict(tiny.picture("ant", 77))
    assert (row["path"], row["label"], row["id"]) == (None, "=wolf", "fox")
    assert gda.details()["accuracy_matrix"][2] == [summary["last_accuracy"], None, None]
    assert gda.details()["test_images"] == 20

    workspace.summarise()
    model, _ = workspace.exported(tmp_path / "frozen")
    text = workspace.backbone().encode_classes([["a photo of a =wolf."]])
    np.testing.assert_allclose(model._bundle.texts[3], text[0].detach(), atol=1e-5)


def test_each_change_is_accounted_for_class_by_class(encoded, tmp_path):
    twin = {name.replace("/cat/", "/twin/"): content for name, content in photos(["cat"], range(20, 40), [50]).items()}
    workspace = changed(encoded, tmp_path / "w", {"twins": twin}, [{"after": "twins", "merge": [["twin", "cat"]]}])
    workspace.summarise(with_report=True)
    appended, merged = (
        {one.pop("name"): one for one in change["classes"]} for change in workspace.details()["changes"]
    )
    lost = 4 - appended["cat"]["after"]
    assert lost > 0
    assert appended["cat"] == {"images": 4, "before": 4, "after": 4 - lost, "new_images": 0, "new_right": 0}
    assert (appended["twin"]["images"], appended["twin"]["new_images"]) == (0, 1)
    assert (merged["cat"]["images"], merged["cat"]["after"]) == (5, 5)
    assert "Task 3: merge twin into cat" in (workspace.layout.results / "report.html").read_text()


@pytest.mark.parametrize("method", ["keepsight", "prototype", "lwf", "dfa-moe", "replay"])
def test_styles_that_arrive_in_turn_are_each_scored_after_every_task(encoded, tmp_path, method):
    styles = {one: photos(tiny.CLASSES, style=one) for one in ("sketch", "toy")}
    workspace = changed(encoded, tmp_path / "w", styles, method=method)
    summary, table = workspace.summarise(with_report=True), np.array(workspace.details()["domain_matrix"])
    assert Checkpoint.load(workspace.layout.checkpoint(3)).classes == list(tiny.CLASSES)
    assert table[2].tolist() == workspace.details()["accuracy_matrix"][2]
    assert summary["mtil_transfer"] == pytest.approx((table[0, 1] + table[:2, 2].mean()) / 2)
    assert "Domain Transfer" in (workspace.layout.results / "summary.txt").read_text()
    if method == "keepsight":
        assert table[0, 1:].max() < 60 < table[2].min()


@pytest.fixture(scope="module")
def begun(tmp_path_factory, clip_source):
    create(root := tmp_path_factory.mktemp("begun") / "project")
    (project := Project(root)).use_tiny(clip_source, "--method", "keepsight", "--tasks", 2, "--upstream", "")
    project.run()
    return project


@pytest.fixture
def living(begun, tmp_path):
    return begun.copy(tmp_path / "project")


def heavy(ran):
    return [one for one in ran if one.startswith(("features", "zero_shot", "train", "changes"))]


def test_each_change_is_one_cached_step_and_undoing_it_runs_nothing(living, tmp_path):
    before = living.result("summary.json")
    loose = {name.partition("/")[2]: content for name, content in photos(["barn_owl"], range(8), ()).items()}
    assert "There is one class, barn owl" in living.keepsight("add", "owls", tiny.write(tmp_path / "new", loose))
    living.keepsight("use", "--append", "owls")
    assert heavy(living.run()) == ["train 3"]
    tiny.picture("barn_owl", 99).save(tmp_path / "owl.png")
    (answer,) = json.loads(living.keepsight("predict", tmp_path / "owl.png", "--json"))
    assert (answer["label"], answer["id"]) == ("barn owl", "barn_owl")

    (tmp_path / "fixes.csv").write_text("My fixes\n\nFile;Class\ntrain\\ANT\\0.png;Bee\n\n")
    living.keepsight("use", "--correct", tmp_path / "fixes.csv", "--rename", "barn_owl", "${owl}: 1.5")
    assert living.params.edits[0].correct == [("animals", "train/ant/0.png", "Bee")]
    assert heavy(living.run()) == ["train 4"]
    assert living.repro() == []
    assert "Undid the last change: correct 1 label(s), rename" in living.keepsight("use", "--undo")
    assert "Undid the last change: append owls" in living.keepsight("use", "--undo")
    assert heavy(living.run()) == []
    assert living.result("summary.json") == before
    with pytest.raises(KeepsightError, match="no change to undo"):
        living.keepsight("use", "--undo")


def test_a_change_that_cannot_be_made_is_refused_before_any_work(living, tmp_path):
    living.keepsight("add", "more", tiny.write(tmp_path / "more", photos(["cat", "dog"])))
    living.keepsight("add", "owls", tiny.write(tmp_path / "owls", photos(["owl"])))
    everything = "".join(f"train/ant/{n}.png,bee\n" for n in range(6))
    tables = {"blank": "image,new_label\ntrain/ant/0.png,", "vague": "image,label\n0.png,bee", "odd": "a,b\n1,2"}
    tables |= {"gone": "image,label\nx.png,bee", "all": f"image,label\n{everything}"}
    tiny.write(tmp_path, {f"{name}.csv": content for name, content in tables.items()})
    written = living.layout.params.read_bytes()
    for arguments, message in [
        (["--method", "area", "--append", "more"], r"area cannot learn more images.*These can: dfa-moe.*keepsight"),
        (["--method", "arcl", "--append", "owls"], r"arcl cannot learn one appended class.*lada"),
        (["--method", "lora", "--remove", "ant"], r"These can: gda, keepsight-v1, keepsight, linear-probe, proker"),
        (["--downstream", "owls"], "owls has one class"),
        (["--remove", "catt"], "Did you mean 'cat'"),
        (["--rename", "cat", "Dog"], "use --merge"),
        (["--merge", "cat", "CAT"], "one class already"),
        ([word for name in tiny.CLASSES[1:] for word in ("--remove", name)], "fewer than two classes"),
        (["--correct", tmp_path / "blank.csv"], "corrects nothing"),
        (["--correct", tmp_path / "vague.csv"], "line 2: '0.png' may be"),
        (["--correct", tmp_path / "odd.csv"], "needs the columns"),
        (["--correct", tmp_path / "gone.csv"], "no learned dataset has the image"),
        (["--correct", tmp_path / "all.csv"], "no training image of ant"),
    ]:
        with pytest.raises(KeepsightError, match=message):
            living.keepsight("use", *arguments)
    assert living.layout.params.read_bytes() == written


def test_no_image_changes_sides_when_a_grown_folder_replaces_a_dataset(project, tmp_path):
    def sides():
        folder = project.layout.data / "pets"
        return {one.source: split for split in ("train", "test") for one in store.read_samples(folder, split)}

    files = {name.partition("/")[2]: content for name, content in tiny.files(["cat", "dog"], train=15).items()}
    project.keepsight("add", "pets", tiny.write(tmp_path / "pets", dict(list(files.items())[::2])))
    before = sides()
    shutil.rmtree(tmp_path / "pets")
    project.keepsight("add", "pets", tiny.write(tmp_path / "pets", files), "--replace")
    assert before.items() < sides().items()
    assert list(sides().values()).count("test") == 6


def test_cross_validation_scores_every_image_once_with_honest_intervals(living):
    found = json.loads(living.keepsight("validate", "--folds", 3, "--json"))
    assert (found["images"], found["accuracy"]) == (60, 100)
    assert found["interval"] == pytest.approx([93.98, 100], abs=0.01)
    assert [one["images"] for one in found["classes"]] == [10] * 6
    assert living.result("summary.json")["intervals"]["last_accuracy"] == pytest.approx([86.2, 100], abs=0.01)


def test_cross_validation_never_trains_on_the_image_that_it_scores(mislabelled, tmp_path):
    workspace = changed(mislabelled, tmp_path / "w", method="rail")  # which would fit every wrong label
    workspace.summarise()
    tiny.write(workspace.layout.root, {"dvc.yaml": "", "stages/train.py": ""})
    found = json.loads(Project(workspace.layout.root).keepsight("validate", "--json"))
    assert found["accuracy"] <= 100 * 59 / 61
