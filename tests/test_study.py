"""`keepsight study`, and the runs that `compare` reads from Git."""

import csv
import json
import os
import shutil
import signal
import threading
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from filelock import FileLock

import tiny
from benchmarks.rivals import trial
from benchmarks.rivals.samples import Samples
from keepsight.commands.compare import collect
from keepsight.commands.project.revisions import History
from keepsight.commands.project.tools import git
from keepsight.commands.study import design, grid, queueing, repeats, sandbox, search
from keepsight.commands.study.job import STUDY_IS_ALIVE, Ending, Job, end_with_the_study
from keepsight.commands.study.parts import Part
from keepsight.errors import KeepsightError
from keepsight.pipeline import runner
from keepsight.pipeline.with_dvc import repository
from keepsight.report.comparing import archive

SIGNED = """
from dataclasses import dataclass
import gin
from keepsight.methods.prototype import Prototype

@gin.configurable
@dataclass(kw_only=True, eq=False)
class Signed(Prototype):
    sign: int = 1

    def learn(self, task, trainer):
        self.inverse = 1 / self.sign
        super().learn(task, trainer)

    def score(self, images, classes):
        return self.sign * super().score(images, classes)
"""
STUDY = {
    "methods": [
        {"method": "signed", "name": "G&D_A", "search": {"sign": [-1, 1]}},
        {"method": "signed", "bind": {"sign": 0}},
    ],
    "datasets": ["animals"],
    "seeds": [1],
    "settings": {"tasks": 1, "upstream": ["trees"]},
}


def study(project, *options, **changes):
    tiny.write(project.root, {"studies/trial.yaml": yaml.safe_dump(STUDY | changes)})
    return project.keepsight("study", "studies/trial.yaml", *options)


def planned(**changes):
    return design.Design.model_validate(STUDY | changes)


def workspace(project):
    """All that is the user's."""
    files = [path for path in project.root.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    ours = (".git", ".dvc", "logs", "studies")
    kept = {path: path.read_bytes() for path in files if path.relative_to(project.root).parts[0] not in ours}
    return kept, git(project.root, "ls-files", "--stage"), git(project.root, "rev-parse", "HEAD")


def watching(patch, kill_at=None):
    """Returns the list that the stages will be noted in, each with the images that it is scored on."""
    ran, run_script = [], runner._run_script

    def watched(root, name, arguments):
        params = yaml.safe_load((root / "params.yaml").read_text())
        if (name, params["scored_on"]) == kill_at:
            raise KeyboardInterrupt
        ran.append((" ".join([name, *arguments[:1]]), params["scored_on"]))
        run_script(root, name, arguments)

    patch.setattr(runner, "_run_script", watched)
    return ran


@pytest.fixture(scope="module")
def ready(pristine, clip_source, tmp_path_factory):
    """Nothing is committed: neither the data, nor the params, nor the user's own method."""
    project = pristine.copy(tmp_path_factory.mktemp("study") / "a project")
    project.add("trees", ["oak", "fir"])
    project.use_tiny(clip_source, "--method", "prototype", "--bind", "prompt_template = 'my {}'")
    tiny.write(project.root, {"src/signed.py": SIGNED, "gin/signed.gin": "import signed\nMETHOD = @Signed\n"})
    graph = yaml.safe_load((project.root / "dvc.yaml").read_text())
    del graph["stages"]["report"]  # it would double the time of these tests
    (project.root / "dvc.yaml").write_text(yaml.safe_dump(graph, sort_keys=False))
    return project


@pytest.fixture(scope="module")
def studied(ready):
    """Interrupted in its first run on test images, and then called again."""
    before = workspace(ready)
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(os, "symlink")  # as on Windows
        patch.delattr(signal, "SIGKILL")
        first = watching(patch, kill_at=("evaluate", "test"))
        study(ready)  # Typer ends quietly on an interrupt
    tiny.write(ready.root, {".dvc/tmp/study/project/.dvc/tmp/rwlock": "as a kill leaves it"})
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeepsightError) as error:
        second = watching(patch)
        study(ready)
    assert workspace(ready) == before
    return {"first": first, "second": second, "error": str(error.value)}


def test_a_study_resumes_and_encodes_each_image_once(studied):
    assert ("train 1", "test") in studied["first"]
    assert not [stage for stage, scored_on in studied["second"] if scored_on == "validation"]
    encoding = [one for one in studied["first"] + studied["second"] if one[0].startswith(("features", "zero_shot"))]
    assert len(encoding) == len(set(encoding)) == 5
    assert studied["second"].count(("train 1", "test")) == 1  # the run that fails


def test_a_failed_run_is_reported_and_the_others_are_tabulated(ready, studied):
    assert (
        studied["error"].count("signed; sign = 0 on animals")
        == studied["error"].count("ZeroDivisionError: division")
        == 1
    )
    assert "seed 1 failed" in (ready.root / "studies/trial/table.md").read_text()
    (row,) = csv.DictReader((ready.root / "studies/trial/table.csv").read_text().splitlines())
    assert (row["method"], row["runs"], row["scored_on"]) == ("G&D_A", "1", "test")
    training, encoding = float(row["training_seconds"]), float(row["encoding_seconds"])  # of the interrupted call
    assert (training > 0, encoding > 0, float(row["seconds"])) == (True, True, pytest.approx(training + encoding))
    assert any("in learn" in log.read_text() for log in ready.root.glob("logs/studies/trial.signed*/output.log"))


def test_a_search_sees_no_test_image_and_its_best_setting_runs(ready, studied):
    assert ("zero_shot trees", "validation") not in studied["first"]
    trials, _ = collect(ready.layout, ["search.trial.*"])
    assert {(run.stamp.scored_on, *run.stamp.datasets) for run in trials} == {("validation", "animals")}
    worse, best = sorted(trials, key=lambda run: run.summary["last_accuracy"])
    assert worse.summary["last_accuracy"] < best.summary["last_accuracy"]
    final = archive.read(ready.root / "studies/trial" / archive.FILE)
    assert {run.stamp.config for run in final} == {best.stamp.config}
    assert "my {}" not in best.stamp.config
    assert "sign chosen on validation images" in (ready.root / "studies/trial/table.md").read_text()
    scored = [(["sign = -1"], worse), (["sign = 1"], best)]
    erring = [
        (bindings, replace(run, summary=run.summary | {"forgetting": n})) for n, (bindings, run) in enumerate(scored)
    ]
    assert search.finding(planned(search_score="forgetting"), erring).bindings == ["sign = -1"]
    with pytest.raises(KeepsightError, match="`search_score` for these trials 'xtail_last'"):
        search.finding(planned(search_score="xtail_last"), scored)
    assert {run.name for run in collect(ready.layout, [])[0]} == {run.name for run in final}


def test_a_second_call_runs_nothing_until_an_input_changes(ready, studied, monkeypatch):
    ran, sound = watching(monkeypatch), STUDY["methods"][:1]
    ready.commit()
    assert "Finished: 3. To run: 0." in study(ready, methods=sound)
    ready.edit("gin/signed.gin", "METHOD", "Signed.prompt_template = 'a {}'\nMETHOD")
    printed = study(ready, "--dry-run", methods=sound)
    git(ready.root, "checkout", "gin")
    assert "Finished: 0. To run: 3." in printed
    # 6 classes: 5 training and 1 validation image each, then 6 training and 4 test images each; 8 upstream images.
    assert [line.split()[-3] for line in printed.splitlines() if line.startswith("Frozen")] == ["104"]
    assert ran == []


def test_its_runs_are_dvcs_experiments_and_a_checkout_mixes_no_scores(ready, studied, tmp_path, monkeypatch):
    project = ready.copy(tmp_path / "project")
    monkeypatch.chdir(project.root)
    project.commit()
    experiments = History(project.layout).experiments()
    name = next(name for name in experiments if name.startswith("trial."))
    with repository(project.root) as repo:
        assert {one for found in repo.experiments.ls(all_commits=True).values() for one, _ in found} == {*experiments}
        repo.experiments.apply(name)
    assert project.run() == []
    (run,), notes = collect(project.layout, ["workspace"])
    assert (notes, "evaluate" in run.pipeline, run.seconds is None) == ([], True, False)

    project.set(seed=7)
    assert "its last finished run" in collect(project.layout, ["workspace"])[1][0]
    other = next(revision for name, revision in experiments.items() if name.startswith("search."))
    git(project.root, "checkout", "--force", other)
    assert "Left out workspace: its summary.json and details.json belong to different runs" in project.keepsight(
        "compare"
    )
    copy = Path(shutil.copytree(project.layout.results, tmp_path / "copy"))
    (copy / "summary.json").write_text(json.dumps(run.summary | {"last_accuracy": 1.5}))
    with pytest.raises(KeepsightError, match="different runs"):
        collect(project.layout, [str(copy)])


@contextmanager
def in_this_process(project, folder, jobs, workers, processes):
    """In place of DVC's queue, which test_study_at_scale.py runs."""
    for number, job in enumerate(jobs):
        job.save(folder, number)
        Job.load(folder, number).run(folder, "0")
    yield map(Ending.load, Ending.files(folder))


def weights(project):
    files = (path for path in project.root.glob(".dvc/cache/files/md5/*/*") if not path.suffix)
    return {path for path in files if b"data_offsets" in path.read_bytes()[:200]}


@pytest.fixture(scope="module")
def in_parts(ready, studied, tmp_path_factory):
    """Three draws of two shots, in two parts, of which the first has two jobs."""
    project = ready.copy(tmp_path_factory.mktemp("parts") / "project")
    shutil.rmtree(project.root / "studies")
    before = weights(project)
    axes = {"methods": ["gda"], "seeds": [5, 6, 7], "shots": [2], "keep_checkpoints": False}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(queueing, "running", in_this_process)
        first = study(project, "--part", "1/2", "--jobs", 2, **axes)
    assert "Queued 2 runs for 2 jobs" in first
    assert "The other parts still lack 1 run(s)" in first
    assert not (project.root / "studies/trial").exists()
    printed = study(project, "--part", "2/2", **axes)
    return project, before, printed, archive.read(project.root / "studies/trial" / archive.FILE)


def test_the_last_part_writes_one_table_of_all_draws_with_their_costs(in_parts):
    project, _, printed, runs = in_parts
    assert [(run.stamp.shots_seed, run.stamp.sample_seed, run.jobs) for run in runs] == [
        (5, 0, 2),
        (6, 0, 1),
        (7, 0, 2),
    ]
    assert "3 runs, which differ in the draw of the training images" in " ".join(printed.split())
    (row,) = csv.DictReader((project.root / "studies/trial/table.csv").read_text().splitlines())
    costs = ("seconds", "peak_bytes", "stored_bytes", "added_parameters", "answer_seconds")
    assert [key for key in costs if not float(row[key]) > 0] == []
    assert "Time to learn & Peak memory & Added parameters" in (project.root / "studies/trial/table.tex").read_text()


def test_discarding_checkpoints_spares_those_that_other_runs_have(in_parts):
    project, before, _, _ = in_parts
    states = [path for path in weights(project) - before if b"means" in path.read_bytes()[:400]]
    assert (before <= weights(project), states) == (True, [])
    assert [path for path in before if b"means" in path.read_bytes()[:400]]


def test_the_benchmark_of_rivals_agrees_with_a_study(in_parts, tmp_path, monkeypatch):
    project, _, _, runs = in_parts
    samples = Samples(project.copy(tmp_path / "copy").root, project.params.backbone, "float32", size=None)
    monkeypatch.setattr("benchmarks.rivals.samples.SEEDS", 7)
    for run in runs[:2]:
        found = trial.few_shot(drawn := trial.Trial(samples, "animals", "gda", 2, run.stamp.seed))
        error = 100 * sum(map(abs, found["excess"])) / found["images"]
        expected = [run.summary["last_accuracy"], run.summary["calibration_error"]]
        assert [found["accuracy"], error] == pytest.approx(expected, abs=1e-3)
    assert runs[0].summary["calibration_error"] != pytest.approx(runs[1].summary["calibration_error"], abs=1e-3)
    halves = trial.halves(drawn)
    assert halves["accuracy"] == pytest.approx((halves["learned"] + halves["unlearned"]) / 2)


def test_a_job_ends_as_soon_as_its_study_has(tmp_path, monkeypatch):
    ended = threading.Event()
    monkeypatch.setattr(os, "_exit", lambda _: ended.set())
    with FileLock(tmp_path / STUDY_IS_ALIVE):
        threading.Thread(target=end_with_the_study, args=[tmp_path], daemon=True).start()
        assert not ended.wait(0.1)
    assert ended.wait(60)


def test_workers_share_a_gpu_only_if_there_are_too_few():
    assert [queueing.cards_of(worker, 2, "abcd") for worker in range(3)] == [["a", "b"], ["c", "d"], ["a", "b"]]
    assert [queueing.cards_of(worker, 1, ["3"]) for worker in range(2)] == [["3"], ["3"]]


def test_the_grid_has_every_dataset_number_of_shots_and_seed(ready):
    axes = {"datasets": ["animals", {"downstream": "fashion-mnist", "tasks": 5}], "shots": [2, 0], "seeds": [3, 4]}
    series = grid.expand(ready.layout, planned(**axes, methods=["gda"], shuffle_classes=True))
    runs = [cell.params for row in series for cell in row.cells]
    assert [(one.downstream, len(one.tasks), one.shots, one.seed, one.shots_seed) for one in runs] == [
        (*dataset, shots, seed, shots and seed)
        for dataset in (("animals", 1), ("fashion-mnist", 5))
        for shots in (2, None)
        for seed in (3, 4)
    ]
    assert [(one.order, one.order_seed) for one in runs[2:6]] == [
        *[("label", 1993)] * 2,
        ("shuffled", 3),
        ("shuffled", 4),
    ]
    assert {one.sample_seed for one in runs} == {0}


@pytest.mark.parametrize(
    "settings",
    [{"classes": 4}, {"classes": "half", "order": "pcg64"}, {"classes": 4, "order": [5, 3, 1, 0, 2]}],
)
def test_seeds_shuffle_the_order_and_keep_the_classes(ready, settings):
    params = ready.params.model_copy(update={"tasks": ready.params.tasks[:2], **settings})
    learned = []
    for seed in range(4):
        repeat = params.model_copy(update=repeats.varied(ready.layout, params, {}, True, seed))
        learned.append(tuple(label for task in repeats.classes_by_task(ready.layout, repeat) for label in task))
    own = {label for task in repeats.classes_by_task(ready.layout, params) for label in task}
    assert (len(set(learned)) > 1, [set(labels) for labels in learned]) == (True, [own] * 4)


def test_a_seed_that_the_protocol_names_stays_fixed(ready):
    params = ready.params.model_copy(update={"order": "shuffled", "shots": 2})

    def varied(**named):
        return set(repeats.varied(ready.layout, params, named, None, 7))

    assert varied() == varied(order="shuffled", order_seed=1) == {"seed", "shots_seed"}
    assert varied(order="shuffled", shots_seed=1) == {"seed", "order", "order_seed"}


def test_a_rival_gets_no_tuning_that_the_study_did_not_name(ready):
    few = {"preset": "few-shot-4", "downstream": "animals", "backbone": ready.params.backbone}
    methods = ["proker", {"method": "proker", "tuning": "few-shot"}]
    series = grid.expand(ready.layout, planned(methods=methods, datasets=[few, "animals"]))
    assert [row.cells[0].params.tuning for row in series] == ["auto", "few-shot"] * 2


def test_datasets_that_stand_in_for_a_presets_are_appended_as_its_own_are(ready):
    own = {"preset": "x-tail", "downstream": "animals", "append": ["trees"], "backbone": ready.params.backbone}
    (series,) = grid.expand(ready.layout, planned(methods=["gda"], datasets=[own], settings={}))
    assert (series.preset, series.cells[0].params.appending) == ("x-tail", "apart")


def test_a_search_can_keep_to_the_first_tasks_of_one_dataset(ready):
    axes = {"datasets": ["animals", "fashion-mnist"], "settings": {"tasks": 3, "shots": 2}, "seeds": [1, 2]}
    methods = [STUDY["methods"][0], "gda"]
    chosen = planned(**axes, methods=methods, shuffle_classes=True, search_dataset="fashion-mnist", search_tasks=2)
    series = grid.expand(ready.layout, chosen)
    assert series[0].trials == series[2].trials
    trial_tasks = repeats.classes_by_task(ready.layout, series[0].trials[0].params)
    assert trial_tasks == repeats.classes_by_task(ready.layout, series[2].cells[0].params)[:2]
    sequence = series[0].cells[0].params.model_copy(update={"appended": ["trees", "fashion-mnist"]})
    assert search.blinded(ready.layout, chosen, sequence)["appended"] == ["trees"]

    shares = [Part(number, 3).of(series) for number in (1, 2, 3)]
    assert [len([row for row in share if row.trials]) for share in shares] == [2, 0, 0]
    cells = [str(cell) for share in shares for row in share for cell in row.cells]
    assert sorted(cells) == sorted(str(cell) for row in series for cell in row.cells)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"method": ["gda"]}, "Did you mean 'methods'"),
        ({"methods": ["gdaa"]}, "cannot run gdaa on animals.*Did you mean 'gda'"),
        ({"methods": [{"method": "gda", "serch": {}}]}, "Did you mean 'search'"),
        ({"methods": [{"method": "gda", "search": {"shrinkage": [1.0, "much"]}}]}, "shrinkage = 'much'"),
        ({"methods": ["gda", "gda"]}, "has gda twice"),
        ({"datasets": ["cifar100"]}, "data/ lacks cifar100"),
        ({"settings": {"seed": 3}}, "set by the study's `seeds`"),
        ({"seeds": []}, "`seeds`: List should have at least 1"),
        ({"scores": ["last_acuracy"]}, "Did you mean 'last_accuracy'"),
        ({"against": "GD_A"}, "Did you mean 'G&D_A'"),
        ({"search_score": "scr"}, "name sets in `search_upstream`"),
        ({"search_score": "scr", "search_upstream": ["trees"]}, "scored on the test images of trees"),
        ({"methods": ["gda"], "search_tasks": 1}, "no method has a `search`"),
    ],
)
def test_a_mistake_is_named_before_any_run(ready, monkeypatch, changes, words):
    ran = watching(monkeypatch)
    with pytest.raises(KeepsightError, match=words):
        study(ready, **changes)
    assert ran == []


def test_it_refuses_a_second_study_and_places_that_are_not_its_own(ready):
    with sandbox.folder_for(ready.layout), pytest.raises(KeepsightError, match="Another study"):
        study(ready)
    with pytest.raises(KeepsightError, match="belongs to the pipeline"):
        study(ready, "--out", "gin/tables")
    with pytest.raises(KeepsightError, match="Write 1/3"):
        study(ready, "--part", "3/2")
    with pytest.raises(KeepsightError, match="no Git remote 'origin'"):
        study(ready, "--share", "origin")
    with pytest.raises(KeepsightError, match="each machine's own precision"):
        study(ready, "--part", "1/2", datasets=[{"preset": "few-shot-1"}])
    with pytest.raises(KeepsightError, match="Rename a b"):
        design.read(Path("a b.yaml"))
