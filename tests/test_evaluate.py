"""`keepsight evaluate`, and what a classifier's report and model card begin with."""

import json
import re

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics
from typer.testing import CliRunner

import tiny
from keepsight.commands import cli
from keepsight.commands.evaluation import wording
from keepsight.commands.export import export
from keepsight.errors import KeepsightError
from keepsight.metrics import classes
from shelves import Shelf, photos
from tag_shelves import TagShelf, batch, table

HOSTILE = "<b>c|at"
FIRST = photos(range(10), ant="ant", bee="bee") | photos(range(10), **{HOSTILE: "cat"})
FIRST |= {f"bee/wrong{n}.png": tiny.encoded(tiny.picture("ant", 30 + n)) for n in range(5)}
# A class's own photos, blends with another class, and some under a wrong label.
LATER = photos(range(50, 54), ant="ant", bee="bee", **{HOSTILE: "cat"}) | photos(range(60, 63), ant="cat", bee="ant")
LATER |= {f"ant/blend{n}.png": tiny.scene(["ant", "bee"], n) for n in range(6)}


def evaluated(shelf, path, *options, monkeypatch, code=0):
    """A shelf is taken for a project."""
    monkeypatch.setattr("keepsight.commands.evaluate.find_project", lambda: shelf.layout)
    done = CliRunner().invoke(cli.app, ["evaluate", str(path), *map(str, options)], catch_exceptions=False)
    assert done.exit_code == code, done.output
    return json.loads(done.stdout) if "--json" in options else done.stdout


@pytest.fixture(scope="module")
def made(tmp_path_factory, clip):
    home = tmp_path_factory.mktemp("evaluated")
    shelf = Shelf(home / "shelf", clip, FIRST)
    return shelf, shelf.model(), tiny.write(home / "later", LATER)


@pytest.fixture
def ask(made, monkeypatch):
    return lambda path, *options, **more: evaluated(made[0], path, *options, monkeypatch=monkeypatch, **more)


def test_the_figures_are_scikit_learns(made, ask):
    _, model, folder = made
    found = ask(folder, "--json")
    rows = model.predict(list(LATER.values()), top=1)
    labels, answers = np.array([name.split("/")[0] for name in LATER]), np.array([row["id"] for row in rows])
    ids = [known["id"] for known in found["classes"]]
    assert 30 < found["accuracy"] < 90
    assert (found["accuracy"], found["images"]) == pytest.approx((100 * metrics.accuracy_score(labels, answers), 24))
    interval = stats.binomtest(int((labels == answers).sum()), 24).proportion_ci(method="wilson")
    assert found["interval"] == pytest.approx(100 * np.array(interval), abs=1e-3)
    expected = metrics.precision_recall_fscore_support(labels, answers, labels=ids)
    for key, column, scale in zip(("precision", "recall", "f1", "support"), expected, (100, 100, 100, 1), strict=True):
        assert [known[key] for known in found["classes"]] == pytest.approx(scale * column)
    assert found["confusion"] == {"ids": ids, "matrix": metrics.confusion_matrix(labels, answers, labels=ids).tolist()}
    surest = np.argsort([-row["top"][0]["probability"] for row in rows])[:12]
    half = found["coverage"][-1]
    assert (half["coverage"], half["accuracy"]) == pytest.approx((50, 100 * np.mean((labels == answers)[surest])))
    assert {one["image"] for one in found["mistakes"]} == set(np.array(list(LATER))[labels != answers])
    assert ask(folder, "--json", "--model", folder.parent / "model")["confusion"] == found["confusion"]


def test_learned_photos_and_their_relatives_are_left_out_and_counted(tmp_path, clip, monkeypatch):
    def large(name, number, size=96):
        return tiny.encoded(tiny.picture(f"{name}{number}", 0).resize((size, size)))

    files = {f"{name}/{n}.png": large(name, n) for name in ("ant", "bee") for n in range(5)}
    shelf = Shelf(tmp_path / "shelf", clip, files)
    shelf.model()
    found = evaluated(shelf, shelf.first, "--json", monkeypatch=monkeypatch)
    summary = json.loads((shelf.layout.results / "summary.json").read_text())
    assert (found["images"], found["left_out"]["learned"], found["accuracy"]) == (2, 8, summary["last_accuracy"])
    smaller = tiny.write(tmp_path / "smaller", {f"ant/{n}.png": large("ant", n, 80) for n in range(5)})
    found = evaluated(shelf, smaller, "--json", monkeypatch=monkeypatch)
    assert (found["images"], found["left_out"]["related"]) == (1, 4)


@pytest.mark.slow
def test_photos_that_were_learned_without_a_label_are_left_out_too(pristine, clip_source, tmp_path):
    project = pristine.copy(tmp_path / "project")
    project.set(backbone=f"local-dir:{clip_source}", image_size=None, precision="float32")
    project.keepsight("teach", tiny.write(tmp_path / "first", FIRST))
    project.keepsight("add", "inbox", tiny.write(tmp_path / "inbox", photos([50, 51], ant="ant")), "--no-classes")
    project.keepsight("use", "--unlabelled", "inbox")
    project.run()
    project.keepsight("export", tmp_path / "model")
    for options in ([], ["--model", tmp_path / "model"]):
        found = json.loads(project.keepsight("evaluate", tiny.write(tmp_path / "later", LATER), "--json", *options))
        assert (found["images"], found["left_out"]["learned"]) == (22, 2)


def test_unknown_classes_are_mistakes_unless_the_user_settles_them(ask, tmp_path):
    folder = tiny.write(
        tmp_path / "batch", photos(range(50, 54), **{HOSTILE: "cat"}) | photos(range(54, 58), kitten="cat")
    )
    found = ask(folder, "--json")
    assert (found["accuracy"], found["classes"][-1]["recall"]) == (50, 0)
    assert "does not know kitten" in found["notes"][0]
    assert ask(folder, "--json", "--same-class", f"kitten={HOSTILE}")["accuracy"] == 100
    assert ask(folder, "--json", "--skip-class", "kitten")["left_out"]["skipped"] == 4
    with pytest.raises(KeepsightError, match="knows none of kitten"):
        ask(folder, "--skip-class", HOSTILE)


def test_bars_set_the_exit_code(made, ask):
    folder = made[2]
    accuracy = ask(folder, "--json")["accuracy"]
    assert "Missed" not in ask(folder, "--min-accuracy", accuracy)
    said = ask(folder, "--min-accuracy", accuracy + 0.1, "--min-class-recall", 99, code=3)
    assert re.search(r"Missed: The accuracy is .*\nMissed: The recall is below 99 for .*ant \(", said)
    for options, message in {("--min-accuracy", 0.9): "Say 90", ("--max-drop", 1): "needs the earlier model"}.items():
        with pytest.raises(KeepsightError, match=message):
            ask(folder, *options)


def test_against_names_what_was_fixed_and_what_broke(made, tmp_path, clip, monkeypatch):
    shelf, earlier = Shelf(tmp_path / "shelf", clip, FIRST), made[2].parent / "model"
    shelf.append(photos(range(10), dog="dog"))
    shelf.use(merge=("bee", "ant"))
    shelf.model()
    folder = tiny.write(
        tmp_path / "batch", photos(range(50, 56), bee="bee", dog="dog") | photos([50], **{HOSTILE: "dog"})
    )
    (folder / f"{HOSTILE}/dog50.png").write_bytes(tiny.encoded(tiny.picture("cat", 70)))
    against = evaluated(shelf, folder, "--against", earlier, "--json", monkeypatch=monkeypatch)["against"]
    assert ({one["label"] for one in against["fixed"]}, len(against["fixed"]), against["broken"]) == ({"dog"}, 6, [])
    assert against["p_value"] == pytest.approx(2 * 0.5**6)
    options = "--model", earlier, "--against", tmp_path / "model", "--max-drop", 0, "--skip-class", "bee"
    said = evaluated(shelf, folder, *options, monkeypatch=monkeypatch, code=3)
    assert "Broken: 6\n  dog/dog50.png: was dog, now " in said


def test_a_group_has_one_vote_and_equally_sure_photos_come_in_together():
    right, other = np.array([1, 1, 1, 1, 1, 1, 0], bool), np.zeros(7, bool)
    assert classes.paired_p_value(right, other, np.array([0, 0, 0, 0, 1, 2, 3])) == 0.25
    assert classes.paired_p_value(right, right, np.arange(7)) == 1
    covered = classes.against_coverage(np.array([0.9, 0.9, 0.9, 0.1]), np.array([True, True, False, False]))
    assert [value for row in covered for value in row] == pytest.approx([100, 50, 0.1, 75, 200 / 3, 0.9])


def test_the_figures_of_tags_are_scikit_learns(tmp_path, clip, monkeypatch):
    names = ["ant", "bee", "cat"]
    shelf = TagShelf(tmp_path / "shelf", clip, table(*batch(names, 24)))
    model, (images, tags) = shelf.model(), batch(names[:2], 16, 100)
    tags[0], tags[3] = tags[3], tags[0]
    found = evaluated(shelf, tiny.write(tmp_path / "later", table(images, tags)), "--json", monkeypatch=monkeypatch)
    shown = [[name in own for name in names[:2]] for own in tags]
    given = [[name in row["labels"] for name in names[:2]] for row in model.predict(images)]
    assert 30 < found["f1"] < 100
    assert found["accuracy"] == pytest.approx(100 * metrics.accuracy_score(shown, given))
    pooled = metrics.precision_recall_fscore_support(shown, given, average="micro")[:3]
    assert [found[key] for key in ("precision", "recall", "f1")] == pytest.approx(100 * np.array(pooled))
    recalls = [known["recall"] for known in found["classes"]]
    assert recalls == pytest.approx([*100 * metrics.recall_score(shown, given, average=None), None])
    assert found["confusion"] == {
        "ids": names[:2],
        "matrix": metrics.multilabel_confusion_matrix(shown, given).tolist(),
    }
    said = evaluated(shelf, tmp_path / "later", "--against", tmp_path / "model", monkeypatch=monkeypatch)
    assert said.startswith(f"F1 {found['f1']:.1f}")

    titles = re.findall("<h2>(.*)</h2>", (shelf.layout.results / "report.html").read_text())
    assert titles[:5] == ["Each tag", "Confusion matrix", "Missed tags", "False tags", "History"]
    assert re.findall("^## (.*)", (tmp_path / "model/README.md").read_text(), re.MULTILINE)[:2] == titles[:2]


def test_the_report_and_the_card_lead_with_the_classes_and_keep_names_as_text(made, ask, tmp_path):
    shelf, _, folder = made
    page, card = (shelf.layout.results / "report.html").read_text(), (folder.parent / "model/README.md").read_text()
    leading = ["Each class", "Confusion matrix", "The most confused pairs", "History"]
    assert re.findall("<h2>(.*)</h2>", page)[:4] == re.findall("^## (.*)", card, re.MULTILINE)[:4] == leading
    for known in ask(shelf.first, "--json")["classes"][1:]:
        assert f"| {known['id']} | {known['precision']:.1f} | {known['recall']:.1f} | {known['support']} |" in card
    assert "<b>c" not in page
    assert r"| &lt;b&gt;c\|at |" in card
    assert not re.search("SCR|BWT|Forgetting|look-alike", re.sub(r"base64,[^\s\"]+", "", page + card))
    assert "[photo-0]: data:image/jpeg" in card
    assert ".png" not in card
    export(shelf.layout, tmp_path / "private", thumbnails=False)
    assert "data:image" not in (tmp_path / "private/README.md").read_text()


@pytest.mark.parametrize(("interval", "p_value", "said"), [([1.2, 44.3], 0.062, True), ([-1.2, 44.3], 0.062, False)])
def test_an_interval_that_disagrees_with_the_exact_test_is_explained(interval, p_value, said):
    against = {"model": "old", "accuracy": 50, "difference": 25, "interval": interval, "p_value": p_value}
    text = " ".join(wording._against(against | {"fixed": [], "broken": []}))
    assert ("the test and the interval disagree" in text) == said
