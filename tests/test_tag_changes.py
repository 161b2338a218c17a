"""A tagger in a project: its tutorial, its summary and report, and what appends do to the marks of its photos."""

import json
import re

import numpy as np
import onnxruntime
import pytest
from sklearn.metrics import f1_score

import tiny
from keepsight import KeepsightError, Tagger
from keepsight.artifacts.images import original, pixel_digest
from keepsight.artifacts.plan_files import Part
from keepsight.commands.export import export
from keepsight.params import chain
from keepsight.pictures.preparation import Preparation
from keepsight.scenarios.multi_label import forgetting
from keepsight.scenarios.multi_label.answers import Answers
from projects import follow_tutorial
from shelves import photos
from tag_shelves import TagShelf, batch, table
from workspace import REPOSITORY

NAMES = ["ant", "bee", "cat"]
PHOTOS, TAGS = batch(NAMES, 40)


@pytest.fixture
def shelf(clip, tmp_path):
    return TagShelf(tmp_path / "project", clip, table(PHOTOS, TAGS))


def marks_of(shelf, content):
    learned, scored = shelf.labels()
    return (learned | scored)[pixel_digest(original(content))]


def graph_answers(folder, files):
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    prepare = Preparation.from_json(session.get_modelmeta().custom_metadata_map["preparation"])
    return session.run(["probabilities", "present"], {"prepared_images": np.stack(list(map(prepare, files)))})


def test_the_tutorial_as_written_and_all_three_ways_to_ask_agree(clip_source, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", (REPOSITORY / "docs/tags.md").read_text(), re.MULTILINE | re.DOTALL)
    tiny.write(tmp_path / "street", table(*batch(["bicycle", "dog", "person"], 32)))
    tiny.write(tmp_path / "week-2", table(*batch(["dog", "horse"], 16, 100), first=100))
    tiny.write(tmp_path, {"fixes.csv": dict(blocks)["csv"]})
    project, printed = follow_tutorial(blocks, tmp_path, clip_source)
    assert (project.params.method, len(project.params.tasks), project.params.task_count) == ("keepsight", 1, 4)
    assert "never mentions bicycle, person" in printed["keepsight teach ~/week-2"]
    assert re.search(r"all tags +32 +48 ", printed["keepsight validate"])
    assert "that it had before, the F1 went from" in printed["keepsight teach ~/fixes.csv"]
    assert "Lost tags" in printed["keepsight teach ~/fixes.csv"]

    exec(dict(blocks)["python"], found := {})
    names, folder = (tmp_path / "street-model/classes.txt").read_text().splitlines(), tmp_path / "street-model"
    assert names == ["bike", "dog", "person", "horse"]
    probabilities, present = graph_answers(folder, found["photos"])
    rows = json.loads(printed["keepsight predict ~/week-2 --json"])
    rows = [next(row for row in rows if row["path"] == str(path)) for path in found["photos"]]
    np.testing.assert_allclose(probabilities, [list(row["probabilities"].values()) for row in rows], atol=5e-3)
    np.testing.assert_allclose(probabilities[:, [0, 1, 3, 2]], found["probabilities"], atol=5e-3)
    assert (present == (probabilities > np.loadtxt(folder / "thresholds.txt"))).all()
    assert [set(np.array(["bicycle", *names[1:]])[row]) for row in present] == found["tags"]
    asked = json.loads(project.keepsight("predict", *found["photos"], "--min-recall", 0.9, "--json"))
    assert [set(row["labels"]) for row in asked] == [set(np.array(names)[row]) for row in present]


def test_the_summary_scores_every_test_photo_as_the_tagger_answers(shelf, clip_source):
    model, (learned, scored) = shelf.model(), shelf.labels()
    by_digest = {pixel_digest(original(content)): content for content in PHOTOS}
    asked, truth = [by_digest[pixels] for pixels in scored], [list(marks.values()) for marks in scored.values()]
    given = [[name in row["labels"] for name in NAMES] for row in model.predict(asked)]
    summary, details = (
        json.loads((shelf.layout.results / f"{name}.json").read_text()) for name in ("summary", "details")
    )
    assert (len(learned) + len(scored), details["untagged"]["images"]) == (40, 1)
    assert summary["last_f1"] == pytest.approx(100 * f1_score(truth, given, average="micro"))
    assert summary["intervals"]["last_f1"][0] < summary["last_f1"] - 10

    taught = [[name for name in NAMES if marks[name]] for marks in learned.values()]
    tagger = Tagger(f"local-dir:{clip_source}", precision="float32").fit(
        [by_digest[pixels] for pixels in learned], taught
    )
    expected = [list(row["probabilities"].values()) for row in model.predict(asked)]
    np.testing.assert_allclose(tagger.predict_proba(asked), expected, atol=2e-3)

    page = (shelf.layout.results / "report.html").read_text()
    assert re.search(r'class="verdict">The F1 is .* the frozen model has', page)
    assert all(words in page for words in ("Each tag", "Missed tags", "False tags", "False alarms"))
    assert not any(words in page for words in ("Forgetting", "BWT", "Average mAP", "<th>SCR", "on all tags so far"))


def test_an_appended_tag_changes_no_earlier_answer_and_photos_with_one_tag_each_will_do(shelf):
    tiny_photos = photos(dog="dog", eel="eel")
    assert "the other tags that it mentions count as absent" in shelf.append(tiny_photos)
    assert marks_of(shelf, tiny_photos["dog/dog0.png"]) == {"dog": True, "eel": False}
    assert marks_of(shelf, PHOTOS[1]) == {"ant": True, "bee": False, "cat": False}
    assert shelf.model().classes == [*NAMES, "dog", "eel"]
    details = json.loads((shelf.layout.results / "details.json").read_text())
    assert (details["changes"][0]["changed"], details["lost_tags"]) == (0, 0)
    assert details["changes"][0]["answers"] > 0
    assert "not checked on most scored photos" in (shelf.layout.results / "summary.txt").read_text()


def test_known_photos_take_a_new_tag_and_a_disputed_one_needs_the_users_word(shelf):
    with pytest.raises(KeepsightError, match="no photo and no tag to learn"):
        shelf.append(table(PHOTOS, TAGS))
    sides = [set(side) for side in shelf.labels()]
    tags = [own | ({"dog"} if number % 3 else set()) for number, own in enumerate(TAGS)]
    tags[0] = {"bee"}
    with pytest.raises(KeepsightError, match=r"0\.png \(no tag, here bee\).*--moved relabel"):
        shelf.append(table(PHOTOS, tags))
    shelf.append(table(PHOTOS, tags), moved="relabel")
    assert [set(side) for side in shelf.labels()] == sides
    assert marks_of(shelf, PHOTOS[0]) == {"ant": False, "bee": True, "cat": False, "dog": False}
    assert marks_of(shelf, PHOTOS[1]) == {"ant": True, "bee": False, "cat": False, "dog": True}
    assert shelf.model().classes == [*NAMES, "dog"]
    shelf.correct('1.png,"cat, dog?"')
    assert marks_of(shelf, PHOTOS[1]) == {"ant": False, "bee": False, "cat": True}
    shelf.correct("1.png,", header="image,tags")
    assert marks_of(shelf, PHOTOS[1]) == dict.fromkeys([*NAMES, "dog"], False)
    with pytest.raises(KeepsightError, match="Unknown class 'yak'"):
        shelf.correct("1.png,cat; yak")


def test_own_tags_get_a_tagger_without_a_preset_and_a_papers_preset_keeps_its_rule(shelf):
    shelf.use(preset="starter", upstream=[], precision="float32")
    shelf.use(downstream="shelf", upstream=[])
    assert (shelf.params.method, shelf.params.tagging, shelf.params.task_count) == ("keepsight", "own", 1)
    shelf.use(preset="voc-b0-c4", downstream="shelf", upstream=[])
    assert (shelf.params.method, shelf.params.tagging) == ("declip", "paper")
    with pytest.raises(KeepsightError, match="--tagging own"):
        shelf.append(table(*batch(["ant", "dog"], 20, 100)))
    with pytest.raises(KeepsightError, match="--tagging own"):
        shelf.use(remove="ant")


def test_forgetting_is_measured_on_the_answers_also_where_the_ranking_stays():
    tasks = [Part("shelf", [0, 1, 2], NAMES, {}), Part("shelf", [3], ["dog"], {})]
    truth = np.tile([[True] * 4, [False] * 4], (2, 1))

    def state(tags, logits):
        table = np.tile(np.array(logits, float)[:, None], tags)
        shown, limits = truth[:, :tags], {"method": np.full(tags, 0.5)}
        return Answers(
            np.repeat("shelf", 4), np.arange(4), list("abcd")[:tags], shown, shown | True, {"method": table}, limits
        )

    before, after = state(3, [3, -3, 1, -1]), state(4, [1, -5, -1, -3])
    found = forgetting.measure([before, after], after, tasks)
    assert (found.map_matrix[1][0], found.f1_matrix[0][0]) == (100, 100)
    assert found.f1_matrix[1][0] == pytest.approx(200 / 3)
    assert (found.right_tags, found.lost_tags, found.changes[0]["right_lost"]) == (6, 3, 3)


@pytest.mark.parametrize(
    "method", [pytest.param(name, marks=pytest.mark.slow) for name in ("declip", "finetune", "zero-shot")]
)
def test_the_graph_of_another_method_gives_its_tags(scenes, tmp_path, method):
    workspace = scenes.copy(tmp_path / "w", method=method, tagging="own", tuning="auto", tasks=chain(2))
    workspace.plan().train().summarise(with_report=True)
    model, files = workspace.exported(tmp_path / "model")
    export(workspace.layout, tmp_path / "graph", onnx=True)
    probabilities, present = graph_answers(tmp_path / "graph", files)
    rows = model.predict(files)
    np.testing.assert_allclose(probabilities, [list(row["probabilities"].values()) for row in rows], atol=5e-3)
    assert [set(np.array(tiny.CLASSES)[row]) for row in present] == [set(row["labels"]) for row in rows]
