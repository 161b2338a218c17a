"""`init`, `use`, `make run`'s own steps, and params.yaml as people edit it."""

import shutil
import subprocess
import sys
import tomllib
import zipfile
from unittest import mock

import pytest
import yaml
from dvc.repo import Repo

import tiny
from keepsight.artifacts.layout import Layout
from keepsight.backbones import fetch
from keepsight.commands import first_run
from keepsight.commands import init as creating
from keepsight.commands.project import pinned, presets, template
from keepsight.commands.project.tools import git
from keepsight.data.catalogue import Catalogue
from keepsight.errors import KeepsightError
from keepsight.params import chain, validate
from keepsight.pipeline import release
from projects import Project
from stages import check
from workspace import REPOSITORY

PRESETS = presets.read_presets(Layout(REPOSITORY))


def test_a_new_project_is_committed_and_holds_the_starter(pristine):
    assert git(pristine.root, "status", "--porcelain") == ""
    assert len(git(pristine.root, "ls-files", ":!gin").splitlines()) <= 50  # a run adds dvc.lock and the summary
    assert not (pristine.root / "src/keepsight").exists()
    assert pristine.params.downstream == "fashion-mnist"
    assert pinned.folder_hash(pristine.layout.data) in (pristine.root / "data.dvc").read_text()
    assert not (pristine.root / "dvc.lock").exists()
    assert "dvc.lock" not in (pristine.root / ".gitignore").read_text()


def test_init_leaves_a_used_folder_alone(tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    with pytest.raises(KeepsightError, match="is not empty"):
        creating.create(tmp_path)
    assert tiny.contents(tmp_path) == {"mine.txt": b"mine"}


def test_the_wheel_carries_what_init_copies(tmp_path):
    included = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
    assert set(included["force-include"]) == {*template.TEMPLATE, "starter"}
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=REPOSITORY, check=True
    )
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site := tmp_path / "site")
    assert not [*site.rglob("docs"), *site.rglob("benchmarks"), *site.rglob("conftest.py")]
    Project(tmp_path).command("keepsight", "init", "project", PYTHONPATH=str(site))
    project = Project(tmp_path / "project")
    assert "] check" in project.command("keepsight", "run", "--until", "check", PYTHONPATH=str(site))
    assert (project.root / release.PIN_FILE).read_bytes() == release.pin()  # whichever way it was installed


def test_the_starter_data_is_small():
    assert sum(map(len, tiny.contents(REPOSITORY / "starter").values())) < 5e6


def test_a_fresh_clone_gets_the_starter_data(project):
    shutil.rmtree(project.layout.data)
    shutil.rmtree(project.root / ".dvc/cache")
    pinned.put_in_place(project.layout)
    assert tiny.contents(project.layout.data) == tiny.contents(REPOSITORY / "starter/data")
    assert git(project.root, "status", "--porcelain") == ""


@pytest.mark.parametrize(
    ("lost", "message"), [("", "pins data that is not here"), ("mine", "is not what data.dvc pins")]
)
def test_nothing_goes_on_while_pinned_data_is_missing(project, lost, message):
    project.add("mine", ["a", "b"])
    pin = (project.root / "data.dvc").read_text()
    shutil.rmtree(project.layout.data / lost)
    shutil.rmtree(project.root / ".dvc/cache")
    with pytest.raises(KeepsightError, match=message):
        project.add("more", ["c", "d"])
    assert (project.root / "data.dvc").read_text() == pin


def test_a_failed_download_stops_make_run_and_leaves_the_backbone(project, monkeypatch):
    monkeypatch.setattr(fetch.repositories, "needed", mock.Mock(side_effect=OSError))
    with pytest.raises(KeepsightError, match="The hub did not give the weights of clip-vit-b32"):
        first_run.main()
    assert (project.params.backbone, project.params.image_size) == ("clip-vit-b32", 224)


@pytest.mark.parametrize(("preset", "precision"), [("starter", "bfloat16"), ("eurosat-coop", "float32")])
def test_only_a_papers_protocol_keeps_float32_on_hardware_with_bfloat16(project, monkeypatch, preset, precision):
    monkeypatch.setattr(presets, "native_precision", lambda: "bfloat16")
    project.keepsight("use", preset)
    project.keepsight("use", "--seed", 1)
    first_run.fit_precision(project.layout, project.params)
    assert project.params.precision == precision


@pytest.mark.parametrize(
    ("steps", "precision"),
    [
        (["classifier", "--seed 1"], "int8"),
        (["classifier --method finetune"], "bfloat16"),
        (["classifier", "--backbone clip-vit-b16"], "bfloat16"),
        (["classifier --precision float32", "--seed 1"], "float32"),
        (["classifier --precision float32", "classifier"], "int8"),
        (["classifier", "starter"], "bfloat16"),
    ],
)
def test_only_the_classifiers_own_model_gets_int8_unasked(project, monkeypatch, steps, precision):
    monkeypatch.setattr(presets, "native_precision", lambda: "bfloat16")
    monkeypatch.setattr(presets, "fastest_precision", lambda: "int8")
    for step in steps:
        project.keepsight("use", *step.split())
    assert project.params.precision == precision


def test_every_preset_names_its_backbone_and_size_and_only_starters_are_small():
    for name, preset in PRESETS.items():
        assert preset["backbone"]
        assert preset["image_size"] >= 224
        assert name.startswith("starter") or not ("test_shots" in preset or preset.get("tuning") == "small")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--downstream", "eurosat"], (None, None, "auto")),
        (["--downstream", "eurosat", "--shots", 4], (4, None, "auto")),
        (["starter", "--downstream", "eurosat"], (16, 15, "small")),
        (["--downstream", "composed-scenes", "--tasks", 3], (16, 15, "small")),
        (["--seed", 1], (16, 15, "small")),
    ],
)
def test_the_starters_limits_stay_with_its_own_data_unless_they_are_asked_for(project, arguments, expected):
    printed, params = project.keepsight("use", *arguments), project.params
    assert (params.shots, params.test_shots, params.tuning) == expected
    assert ("Lifted the starter's limits" in printed) == (params.test_shots is None)


@pytest.mark.parametrize(("size", "expected"), [(224, None), (64, 64)])
def test_a_new_backbone_runs_at_its_own_size_unless_another_was_chosen(project, clip_source, size, expected):
    project.set(image_size=size)
    project.keepsight("use", "--backbone", f"local-dir:{clip_source}")
    assert project.params.image_size == expected


def test_a_later_key_that_params_lack_has_its_default_and_use_writes_it(project):
    project.edit("params.yaml", "score_after: every\n", "")
    assert project.params.score_after == "every"
    project.keepsight("use", "--seed", 1)
    assert yaml.safe_load(project.layout.params.read_text())["score_after"] == "every"


def test_use_writes_the_choice_keeps_the_comments_and_runs_nothing(project):
    comments = [line for line in project.layout.params.read_text().splitlines() if line.startswith("#")]
    project.keepsight(
        *("use", "--method", "MoE-Adapters", "--tasks", 3, "--base", 4, "--shots", 0, "--seed", 7),
        *("--upstream", "clipart-animals, clipart-objects", "--order", "shuffled", "--bind", "MoeAdapters.lr = 1e-4"),
    )
    params = project.params
    assert (params.method, params.base, params.shots, params.seed, params.order) == (
        "moe-adapters",
        4,
        None,
        7,
        "shuffled",
    )
    assert params.model_dump()["tasks"] == chain(3)
    assert params.upstream == ["clipart-animals", "clipart-objects"]
    assert [line for line in project.layout.params.read_text().splitlines() if line.startswith("#")] == comments
    assert not project.layout.work.exists()


def test_a_binding_replaces_an_earlier_one_and_goes_with_its_method(project):
    project.keepsight("use", "--bind", "lr_e2 = 1e-3", "--bind", "rank = 4")
    project.keepsight("use", "--bind", "DfaMoe.lr_e2=2e-3")
    assert project.params.bindings == ["DfaMoe.lr_e2=2e-3", "rank = 4"]
    assert "Dropped the bindings of dfa-moe" in project.keepsight("use", "--method", "finetune")
    assert project.params.bindings == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["startr"], "Did you mean 'starter'"),
        (["--method", "dfamoe"], "Did you mean 'dfa-moe'"),
        (["--tuning", "tiny"], "Choose from: auto, paper, few-shot, small, x-tail"),
        (["--downstream", "fashion"], "Did you mean 'fashion-mnist'"),
        (["--downstream", "clipart-animals"], "can only be upstream"),
        (["--upstream", "fashion-mnist"], "fashion-mnist only once"),
        (["--upstream", "a;rm -rf"], "a dataset name has"),
        (["--without", "mnist"], "not among the upstream sets"),
        (["--tasks", "11"], "10 classes cannot be split into 11 tasks"),
        (["--image-size", "100"], "multiple of 32"),
        (["--backbone", "ViT-B-32:openai"], "QuickGELU"),
        (["--score-after", "never"], "`score_after` cannot be 'never'"),
        (["starter-multilabel", "--score-after", "last"], "class_incremental scenario only"),
        (["--precision", "half"], "`precision` cannot be 'half'"),
        (["--bind", "lr_e2"], "must have the form"),
        (["--bind", "lr_e22 = 1"], "Did you mean 'lr_e2'"),
        (["--bind", "lr_e2 = fast"], "Write values as in Python"),
        (["--bind", "lr_e2 = 0,001"], "Write values as in Python"),
        (["--bind", "prompt_template = 'a {}"], "Write values as in Python"),
        (["--bind", "lr_e2 = -1"], "DfaMoe.lr_e2 = -1: Input should be greater"),
        (["--bind", "epochs_a = 1.5"], "DfaMoe.epochs_a = 1.5: Input should be a valid integer"),
        (["--bind", "feature_queue = 'False'"], "valid boolean"),
        (["--bind", "prompt_template = 'a photo'"], "needs {} where the class name goes"),
        (["--bind", "e2_top_k = 3"], "cannot exceed num_task_experts"),
        (["--bind", "Finetune.lr = 1"], "which DfaMoe does not use"),
    ],
)
def test_a_wrong_choice_gives_one_line_and_changes_nothing(project, arguments, message):
    before = project.layout.params.read_bytes()
    with pytest.raises(KeepsightError) as refusal:
        project.keepsight("use", *arguments)
    assert message in str(refusal.value)
    assert "\n" not in str(refusal.value)
    assert project.layout.params.read_bytes() == before


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("DfaMoe.lr_e1 =", "DfaMoe.lr_e9 =", "gin/dfa-moe.gin: .*lr_e9"),
        ("DfaMoe.rank = 10", "DfaMoe.rank 10", r"gin/dfa-moe.gin cannot be read in line \d+"),
        ("DfaMoe.rank = 10", "DfaMoe.rank = 10\nrank = 4", "sets nothing. Write DfaMoe.rank"),
        ("DfaMoe.rank = 10", "", "missing.*rank"),
        ("METHOD = @DfaMoe", "", "METHOD = @YourClass"),
        ("methods.dfa_moe", "methods.dfa", "No module named"),
    ],
)
def test_a_mistake_in_a_gin_file_gives_one_line(project, old, new, message):
    project.edit("gin/dfa-moe.gin", old, new)
    with pytest.raises(KeepsightError, match=rf"^[^\n]*{message}[^\n]*$"):
        project.keepsight("use")


@pytest.mark.parametrize(
    ("old", "new", "key", "value"),
    [
        ("beta: 1.0", "beta: 1e-3", "beta", 0.001),
        ("beta: 1.0", "beta: '2'", "beta", 2),
        ("\nshots: 16", "\nshots: 1e2", "shots", 100),
        ("\nshots: 16", "\nshots:", "shots", None),
        ("\n", "\r\n", "shots", 16),
        ("# What runs", "\ufeff# What runs", "shots", 16),
    ],
)
def test_hand_edited_params_mean_what_they_say(project, old, new, key, value):
    project.edit("params.yaml", old, new)
    assert getattr(project.params, key) == value


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("beta: 1.0", "beta: 1,5", "`beta` cannot be '1,5'"),
        ("\nshots: 16", "\nshots: true", "`shots` cannot be True"),
        ("\nshots: 16", "\nshot: 16", "Did you mean 'shots'"),
        ("\nshots: 16", "", "lacks shots"),
        ("\nseed: 0", "\nseed: 0\nseed: 1", r"line \d+, is not valid YAML: found duplicate key"),
        ("\nseed: 0", "\n\tseed: 0", r"line \d+, is not valid YAML"),
        ("bindings: []", "bindings: [{lr_e2: 1e-3}]", "list of texts"),
        ("{id: 2, after: 1}", "{id: 2, after: 0}", "keepsight use --tasks N"),
        ("downstream: fashion-mnist", "downstream: EuroSAT", "write eurosat for EuroSAT"),
    ],
)
def test_hand_edited_params_that_are_wrong_name_the_cause(project, old, new, message):
    project.edit("params.yaml", old, new)
    with pytest.raises(KeepsightError, match=message):
        check.check(project.layout, project.params)


def test_the_22_protocol_presets_have_the_other_24_sets_upstream():
    layout = Layout(REPOSITORY)
    pool = Catalogue(layout.pipeline).pool("dfa-cil")
    protocol = {name: validate(presets.preset_values(layout, name)) for name in PRESETS if name in pool}
    assert set(pool) - set(protocol) == {"sst2", "hateful-memes", "pcam"}
    assert all(sorted(params.datasets) == sorted(pool) and len(params.upstream) == 24 for params in protocol.values())
    assert [len(protocol[name].tasks) for name in ("eurosat", "flowers102", "fer2013")] == [5, 17, 4]
    assert protocol["fer2013"].order[-1] == sorted(
        ["angry", "disgust", "fear", "happy", "sad", "surprise", "neutral"]
    ).index("neutral")
    assert presets.preset_values(layout, "eurosat-coop")["upstream"] == protocol["eurosat"].upstream


@pytest.fixture(scope="module")
def graphed_shapes():
    return set()


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_can_be_used_and_gives_a_valid_dvc_graph(scratch_project, graphed_shapes, name):
    scratch_project.keepsight("use", name)
    params = scratch_project.params
    shape = params.scenario, len(params.tasks) > 1, bool(params.appended), bool(params.upstream), params.pool
    if shape not in graphed_shapes:  # the others differ from it only in the names and the lengths of their lists
        graphed_shapes.add(shape)
        with Repo(str(scratch_project.root)) as repo:
            stages = {stage.addressing.rpartition(":")[2] for stage in repo.index.graph}
        assert {f"train@{len(params.tasks) - 1}", f"features@{params.downstream}"} <= stages
        assert {f"zero_shot@{dataset}" for dataset in params.upstream} <= stages
    if known := Catalogue(scratch_project.layout.pipeline).find(params.downstream):
        classes = known.classes // 2 if params.classes == "half" else params.classes or known.classes
        assert params.downstream_tasks <= classes - max(params.base - 1, 0)


@pytest.fixture(scope="module")
def scratch_project(pristine, tmp_path_factory):
    return pristine.copy(tmp_path_factory.mktemp("presets") / "project")


def test_a_missing_dataset_says_how_to_get_it_or_leave_it_out(project):
    assert "ucf101 is not in data/ yet: fetch UCF-101-midframes" in project.keepsight("use", "EuroSAT")
    with pytest.raises(KeepsightError, match="For eurosat, run `keepsight add eurosat`"):
        check.check(project.layout, project.params)
    project.keepsight("use", "--without", "UCF101,13")
    assert len(yaml.safe_load(project.layout.params.read_text())["upstream"]) == 22
