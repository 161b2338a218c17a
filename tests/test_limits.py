"""The limits on names, classes and tasks, and mistakes in a project's files that must end in a message."""

import pytest
from dvc.repo import Repo

import tiny
from keepsight.artifacts.images import Blob
from keepsight.artifacts.layout import Layout
from keepsight.commands.project import pinned, presets
from keepsight.commands.project.tools import git
from keepsight.data import limits
from keepsight.data.ingest import Choices, ingest
from keepsight.data.readers.listing import Entry, Listing
from keepsight.data.sharding import write_shards
from keepsight.errors import KeepsightError
from keepsight.params import chain
from keepsight.pipeline import checks


@pytest.fixture(scope="module")
def refusing(pristine, tmp_path_factory):
    """One project for all tests that must leave it as it is."""
    project = pristine.copy(tmp_path_factory.mktemp("refusing") / "project")
    yield project
    assert git(project.root, "status", "--porcelain") == ""


@pytest.mark.parametrize("name", ["x.dvc", "dvc.yaml", "dvc.lock", "__pycache__", "x.pyc", "x" * 65])
def test_a_name_that_dvc_cannot_take_is_refused_before_any_file_is_read(refusing, name):
    with pytest.raises(KeepsightError, match="will not do"):
        refusing.keepsight("add", name, "no such folder")
    with pytest.raises(KeepsightError, match="will not do"):
        checks.require_datasets(refusing.layout, refusing.params.model_copy(update={"downstream": name}))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([f"c{number}" for number in range(limits.MOST_CLASSES + 1)], "30,001 classes, and the limit is 30,000"),
        (["a", "b" * 501], "501 characters, and the limit is 500"),
    ],
    ids=["count", "name"],
)
def test_classes_past_a_limit_are_refused_before_any_image_is_read(tmp_path, labels, message):
    blob = Blob(tmp_path / "no such image")
    entries = [Entry(source="a.png", blob=blob, label=label, split=None) for label in labels]
    with pytest.raises(KeepsightError, match=message):
        ingest(Listing(entries=entries, layout="made up"), Choices(), None)


def test_a_class_cannot_be_renamed_past_the_limit(refusing):
    with pytest.raises(KeepsightError, match="501 characters"):
        refusing.keepsight("use", "--rename", "bag", "b" * 501)


def test_tasks_past_the_limit_are_refused_however_they_come_about(refusing):
    with pytest.raises(KeepsightError, match="1,001 tasks, and the limit is 1,000"):
        refusing.keepsight("use", "--tasks", 1000, "--remove", "bag")
    with pytest.raises(KeepsightError, match="1,001 tasks"):
        checks.check_params(refusing.layout, refusing.params.model_copy(update={"tasks": chain(1001)}))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("mine:\n\ttasks: 2", "line 2, is not valid YAML"),
        (b"mine: \xff", "is not valid YAML"),
        ("- mine", "must hold names of presets"),
        ("mine:\ntasks: 2", "must hold names of presets"),
        ("mine: {downstream: a}", "`tasks` must be a number"),
        ("mine: {downstream: a, tasks: 1000000000000}", "from 1 to 1000"),
        ("mine: {tasks: 2}", "`downstream` is missing"),
        ("mine: {downstream: a, tasks: 2, shot: 1}", "Did you mean 'shots'"),
        ("mine: {downstream: a, tasks: 2, bindings: 1}", "`bindings` cannot be 1"),
    ],
)
def test_a_mistake_in_a_preset_file_gives_one_line(tmp_path, content, message):
    tiny.write(tmp_path, {"pipeline/presets/mine.yaml": content, "pipeline/presets/empty.yaml": ""})
    with pytest.raises(KeepsightError, match=rf"^pipeline/presets/mine.yaml[^\n]*{message}[^\n]*$"):
        presets.read_presets(Layout(tmp_path))


def test_a_stored_name_wins_over_the_catalogues_alias(project):
    project.add("flowers", ["rose", "iris"])
    project.keepsight("use", "--downstream", "flowers", "--tasks", 2)
    assert project.params.downstream == "flowers"


def test_files_that_dvcignore_lists_do_not_count_as_data(project):
    starter = project.layout.data.rename(tiny.write(project.root / "starter", {"README.md": ""}) / "data")
    tiny.write(starter, {".DS_Store": "finder", "fashion-mnist/.DS_Store": "finder"})
    pinned.put_in_place(project.layout)
    assert git(project.root, "status", "--porcelain", "data.dvc") == ""
    assert (project.layout.data / "fashion-mnist/train.zip").is_file()


def test_the_advice_restores_a_damaged_file_that_dvc_has_pinned(project, tmp_path):
    project.add("uncommitted", ["a", "b"])
    whole, archive = tiny.contents(project.layout.data), project.layout.data / "fashion-mnist/test.zip"
    archive.write_bytes(archive.read_bytes()[:1000])
    with Repo() as repo:
        repo.reproduce("data.dvc")
    with pytest.raises(KeepsightError, match="`keepsight add fashion-mnist PATH --replace`"):
        write_shards(archive.parent, tmp_path / "shards")
    git(project.root, "checkout", "HEAD", "--", "data.dvc")  # the other way, from docs/guarantees.md
    with Repo() as repo:
        repo.checkout("data/fashion-mnist", force=True)
        repo.add("data")
    assert tiny.contents(project.layout.data) == whole
