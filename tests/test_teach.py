"""`keepsight teach` and `keepsight status`."""

import json
import re
import subprocess
import sys

import pytest

import keepsight
import tiny
from keepsight.artifacts.images import original, pixel_digest
from keepsight.artifacts.store import stored_names
from keepsight.commands import status, teach
from keepsight.commands.export import export
from keepsight.commands.project.choice import choice_of
from keepsight.data.decisions import Decision, Decisions
from keepsight.errors import KeepsightError
from shelves import Shelf, photos
from tag_shelves import TagShelf, batch, photo, table

FIRST = photos(range(10), ant="ant", bee="bee", cat="cat")


def digest(content):
    return pixel_digest(original(content))


@pytest.fixture
def no_run(monkeypatch):
    """A shelf's own stages stand in for the run."""
    monkeypatch.setattr(teach, "_run", lambda *_: None)


@pytest.fixture
def shelf(tmp_path, clip, no_run):
    return Shelf(tmp_path / "shelf", clip, FIRST)


def taught(shelf, path, dry_run=False, **options):
    said = []
    teach.teach(shelf.layout, teach.Request(path, choice=choice_of(options), dry_run=dry_run), said.append)
    return "\n".join(said)


def decided(folder, files, *decisions):
    tiny.write(folder / "inbox", files)
    decisions_table = Decisions(folder / "decisions.csv")
    for decision in decisions:
        decisions_table.record(decision)
    return decisions_table.path


def test_new_photos_a_new_class_and_corrections_are_one_change(shelf, tmp_path):
    before, (learned, scored) = shelf.params, shelf.labels()
    tested = next(name for name in FIRST if name.startswith("ant") and digest(FIRST[name]) in scored)
    trained = next(name for name in FIRST if name.startswith("cat") and digest(FIRST[name]) in learned)
    more, new = photos(range(10, 17), ant="ant"), photos(range(10), dog="dog")
    files = {name: content for name, content in FIRST.items() if name not in (tested, trained)}
    files |= more | new | {"bee/moved.png": FIRST[tested], "bee/other.png": FIRST[trained]}
    folder = tiny.write(tmp_path / "Week 2", files)

    forecast = taught(shelf, folder, dry_run=True)
    assert (shelf.params, stored_names(shelf.layout.data)) == (before, ["shelf"])
    assert taught(shelf, folder) == forecast
    assert "New classes: dog (8 to learn and 2 to test on).\nMore photos: ant (7 to learn)." in forecast
    assert f"{tested} from ant to bee" in forecast
    assert "left as they are: 28 photos" in forecast
    learned_now, scored_now = shelf.labels()
    assert {digest(content) for content in more.values()} <= learned_now.keys()
    assert [scored_now[pixels] for pixels in scored_now.keys() - scored.keys()] == ["dog", "dog"]
    assert (scored_now[digest(FIRST[tested])], learned_now[digest(FIRST[trained])]) == ("bee", "bee")
    assert len(learned_now) + len(scored_now) == 47

    grown = shelf.params
    assert "No class and no label changes." in taught(shelf, folder)
    assert shelf.params == grown
    assert "append week-2 and correct 2 label(s)" in shelf.use(undo=True)
    assert shelf.params.model_dump(exclude={"appending"}) == before.model_dump(exclude={"appending"})
    taught(shelf, folder)
    assert (shelf.params, stored_names(shelf.layout.data)) == (grown, ["shelf", "week-2"])


def test_a_folder_that_is_behind_a_correction_does_not_take_it_back_unasked(shelf, tmp_path):
    tiny.write(tmp_path, {"fixes.csv": "Image;New label\nant/ant0.png;Bee\nant/ant1.png;(drop)\nant/ant2.png;"})
    taught(shelf, tmp_path / "fixes.csv")
    assert "No class and no label changes." in taught(shelf, tmp_path / "fixes.csv")
    assert "Not changed back, since they were corrected after they came: ant/ant" in taught(shelf, shelf.first)
    assert shelf.counts() == {"ant": 8, "bee": 11, "cat": 10}
    taught(shelf, shelf.first, moved="relabel")
    assert shelf.counts() == {"ant": 10, "bee": 10, "cat": 10}


def test_a_new_class_can_be_made_of_known_photos_alone(tmp_path, clip, no_run):
    mixed = photos(range(5), ant="ant", bee="bee") | photos(range(5), ant="wasp")
    shelf = Shelf(tmp_path / "shelf", clip, mixed)
    sides = [set(side) for side in shelf.labels()]
    taught(shelf, tiny.write(tmp_path / "split", photos(range(5), wasp="wasp")))
    assert [set(side) for side in shelf.labels()] == sides
    assert shelf.counts() == {"ant": 5, "bee": 5, "wasp": 5}
    assert [row["id"] for row in shelf.model().predict([tiny.picture(name, 50) for name in ("wasp", "ant")])] == [
        "wasp",
        "ant",
    ]


def test_a_reviews_decisions_are_taught_and_can_be_taught_again(shelf, tmp_path):
    files = {
        f"{name}.png": tiny.encoded(tiny.picture(name[:3], 20 + n)) for n, name in enumerate(["ant", "yak", "elk"])
    }
    path = decided(
        tmp_path,
        files | {"again.png": FIRST["cat/cat1.png"]},
        Decision("inbox/ant.png", "class", ("bee",)),
        Decision("inbox/ant.png", "class", ("ant",)),
        Decision("inbox/yak.png", "new class", ("ants",)),
        Decision("inbox/elk.png", "none of these"),
        Decision("inbox/again.png", "none of these"),
        Decision("inbox/deleted.png", "class", ("ant",)),
        Decision("cat/cat0.png", "class", ("ants",), dataset="shelf"),
    )
    said = taught(shelf, path)
    assert "no longer there:\n  inbox/deleted.png" in said
    assert "teaches `--reject`: 2 photos" in said
    assert shelf.params.strangers == ["decisions-strangers"]
    assert shelf.counts() == {"ant": 11, "bee": 10, "cat": 8, "ants": 2}
    assert "No class and no label changes." in taught(shelf, path)
    with pytest.raises(KeepsightError, match="holds the decisions of a review"):
        taught(shelf, tmp_path)
    assert shelf.use(undo=True).count("reject decisions-strangers") == 1
    assert (shelf.params.task_count, shelf.params.strangers) == (1, [])


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        (photos(ants="yak"), {}, "Say --new-class ants or --same-class ants=ant"),
        (table(*batch(["ant", "bee"], 8)), {}, "reads as multi-label data, and this project learns single-label"),
        (photos(range(10), emmet="ant"), {}, "no training image of ant"),
        (photos(yak="yak"), {"backbone": "clip-vit-b32"}, "--backbone serves only the first model"),
    ],
)
def test_a_refusal_leaves_the_project_as_it_was(shelf, tmp_path, files, options, message):
    before = shelf.layout.params.read_bytes(), tiny.contents(shelf.layout.data)
    with pytest.raises(KeepsightError, match=message):
        taught(shelf, tiny.write(tmp_path / "batch", files), **options)
    assert (shelf.layout.params.read_bytes(), tiny.contents(shelf.layout.data)) == before


def test_the_users_word_on_classes_and_their_own_split_hold(shelf, tmp_path):
    files = {
        f"{split}/{name}": content
        for split, numbers in {"train": range(20, 23), "test": range(23, 25)}.items()
        for name, content in photos(numbers, ants="ant", yak="yak").items()
    }
    said = taught(shelf, tiny.write(tmp_path / "batch", files), same_class="ants=ant", skip_class="yak")
    assert "ant (3 to learn and 2 to test on)" in said
    assert "their classes are skipped: 5 photos" in said
    assert shelf.counts() == {"ant": 15, "bee": 10, "cat": 10}


def test_a_near_copy_of_a_test_photo_is_not_learned(tmp_path, clip, no_run):
    def large(name, number, size=96):
        return tiny.encoded(tiny.picture(f"{name}{number}", 0).resize((size, size)))

    files = {f"{name}/{n}.png": large(name, n) for name in ("ant", "bee") for n in range(5)}
    shelf = Shelf(tmp_path / "shelf", clip, files)
    _, scored = shelf.labels()
    number = next(n for n in range(5) if digest(files[f"ant/{n}.png"]) in scored)
    said = taught(shelf, tiny.write(tmp_path / "batch", {"ant/small.png": large("ant", number, 80)}))
    assert "on the other side of the split: ant/small.png" in said
    assert shelf.params.appended == []


def test_tags_are_taught_from_a_table_and_from_decisions(tmp_path, clip, no_run):
    first, tags = batch(["ant", "bee"], 20)
    shelf = TagShelf(tmp_path / "shelf", clip, table(first, tags))
    _, scored = shelf.labels()

    def marks_of(content):
        learned, tested = shelf.labels()
        return (learned | tested).get(digest(content))

    path = decided(
        tmp_path,
        {"none.png": photo([], 50), "known.png": first[1]},
        Decision("inbox/none.png", "none of these", offered=("ant", "bee")),
        Decision("inbox/known.png", "tags", ("bee",), offered=("ant", "bee")),
    )
    assert "1.png from ant to bee" in taught(shelf, path)
    assert shelf.labels()[1].keys() == scored.keys()
    assert (marks_of(photo([], 50)), marks_of(first[1])) == ({"ant": False, "bee": False}, {"ant": False, "bee": True})

    said = taught(shelf, tiny.write(tmp_path / "cats", table(*batch(["cat"], 20, 100), first=100)))
    assert "New tags: cat (8 to learn and 2 to test on)" in said
    assert len(shelf.labels()[1]) == len(scored) + 4
    assert "No class and no label changes." in taught(shelf, path)
    assert "Not changed back" in taught(shelf, shelf.first)

    tiny.write(tmp_path, {"fixes.csv": "image,new_label\n2.png,bee; cat\n3.png,(drop)\n"})
    taught(shelf, tmp_path / "fixes.csv")
    assert (marks_of(first[2]), marks_of(first[3])) == ({"ant": False, "bee": True, "cat": True}, None)
    tiny.write(tmp_path, {"fixes.csv": "image,new_label\n3.png,ant; bee?\n"})
    taught(shelf, tmp_path / "fixes.csv")
    assert marks_of(first[3]) == {"ant": True, "cat": False}


@pytest.fixture(scope="module")
def living(pristine, clip_source, tmp_path_factory):
    """A project after `init` and `teach`, and what that printed."""
    home = tmp_path_factory.mktemp("living")
    project = pristine.copy(home / "project")
    project.keepsight("use", "--backbone", f"local-dir:{clip_source}", "--precision", "float32")
    return project, project.keepsight("teach", tiny.write(home / "animals", FIRST))


@pytest.mark.slow
def test_the_first_lesson_takes_the_preset_and_keeps_the_users_backbone(living, clip_source):
    project, said = living
    params, summary = project.params, project.result("summary.json")
    assert (params.method, params.learned, params.upstream) == ("keepsight", ["animals"], [])
    assert params.backbone == f"local-dir:{clip_source}"
    assert summary["scr"] is None
    assert "on 6 test photos" in said
    assert not re.search("^(SCR|BWT|Note)", said, re.MULTILINE)


@pytest.mark.slow
def test_undoing_a_lesson_gives_back_the_earlier_answers(living, tmp_path):
    project = living[0].copy(tmp_path / "project")
    week = tiny.write(tmp_path / "week", photos(dog="dog") | {"bee/x.png": FIRST["ant/ant0.png"]})

    def answers():
        return project.keepsight("predict", week, "--top", 4, "--json")

    before = answers()
    project.keepsight("teach", week)
    assert answers() != before
    assert "Undid the last change: append week and correct 1 label(s)." in project.keepsight("teach", "--undo")
    assert answers() == before


@pytest.mark.slow
def test_none_of_these_teaches_rejection_until_it_is_undone(living, tmp_path):
    project = living[0].copy(tmp_path / "project")
    files = {f"{n}.png": tiny.scene(["ant"] * 9 + ["bee"], 50 + n) for n in range(8)}
    path = decided(tmp_path, files, *(Decision(f"inbox/{name}", "none of these") for name in files))

    def novelties():
        return [row["novelty"] for row in json.loads(project.keepsight("predict", tmp_path / "inbox", "--json"))]

    before = novelties()
    project.keepsight("teach", path)
    assert sum(novelties()) > sum(before)
    project.keepsight("export", tmp_path / "all", "--all-photos")
    assert sum(row["novelty"] for row in keepsight.load(tmp_path / "all").predict(tmp_path / "inbox")) > sum(before)
    project.keepsight("teach", "--undo")
    assert novelties() == before


@pytest.mark.slow
def test_dvc_rebuilds_a_lesson_and_status_names_what_is_pending_without_torch(living, tmp_path):
    project = living[0].copy(tmp_path / "project")
    project.keepsight("teach", tiny.write(tmp_path / "week", photos(dog="dog") | {"bee/x.png": FIRST["ant/ant0.png"]}))
    summary = project.result("summary.json")
    project.repro(force=True)
    assert project.result("summary.json") == summary

    project.keepsight("use", "--remove", "cat")
    code = "import sys; from keepsight.commands.cli import app; app(['status', '--json'], standalone_mode=False); "
    code += "sys.exit(bool({'torch', 'dvc', 'matplotlib'} & set(sys.modules)))"
    found = json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=project.root))
    assert {known["id"]: known["photos"] for known in found["classes"]} == {"ant": 9, "bee": 11, "cat": 10, "dog": 5}
    assert found["pending"] == ["remove cat"]


@pytest.mark.slow
def test_status_of_a_model_that_writes_text(captioned, tmp_path):
    workspace = captioned["smolvlm"].copy(tmp_path / "w", method="zero-shot")
    workspace.plan().train().summarise()
    found = status.status(workspace.layout)
    assert [(known["learned"], known["tested"]) for known in found["classes"]] == [(6, 3)] * 3
    assert "learn animals: ant" in status.described(found)


def test_status_before_any_run(project):
    assert "Begin with `keepsight teach PATH`" in project.keepsight("status")
    project.set(downstream="mine")
    found = json.loads(project.keepsight("status", "--json"))
    assert (found["classes"], found["pending"]) == ([], ["learn mine"])


@pytest.mark.parametrize("kind", ["classes", pytest.param("tags", marks=pytest.mark.slow)])
def test_an_export_of_all_photos_is_the_model_of_a_fit_on_all_and_its_card_says_so(tmp_path, clip, kind):
    images, tags = batch(["ant", "bee"], 20)
    if kind == "classes":
        shelf, estimator = Shelf(tmp_path / "shelf", clip, FIRST), keepsight.Classifier
        images, labels = list(FIRST.values()), [name[:3] for name in FIRST]
    else:
        shelf, estimator, labels = TagShelf(tmp_path / "shelf", clip, table(images, tags)), keepsight.Tagger, tags
    shelf.model()
    export(shelf.layout, tmp_path / "all", all_photos=True)
    asked = [tiny.scene(["ant", "bee"], number) for number in range(50, 55)]
    fitted = estimator(f"local-dir:{clip}", precision="float32").fit(images, labels).predict_proba(asked)
    assert estimator.load(tmp_path / "all").predict_proba(asked) == pytest.approx(fitted, rel=0.02)
    assert estimator.load(tmp_path / "model").predict_proba(asked) != pytest.approx(fitted, rel=0.02)
    assert "never measured itself" in (tmp_path / "all/README.md").read_text()
    assert "never measured itself" not in (tmp_path / "model/README.md").read_text()
