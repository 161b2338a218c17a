"""The pipeline under DVC: what runs again after each kind of change."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import time

import pytest
import yaml

import tiny
from keepsight.commands.project.tools import dvc
from keepsight.errors import KeepsightError
from keepsight.params import chain

TRAINING = {f"{stage} {task}" for stage in ("train", "evaluate") for task in (1, 2, 3)}
SUMMING_UP = {"metrics", "report"}


@pytest.fixture(scope="module")
def first_run(pristine, clip_source, tmp_path_factory):
    project = pristine.copy(tmp_path_factory.mktemp("pipeline") / "project")
    project.add("animals", ["ant", "bee", "cat", "dog", "eel", "fox"])
    project.keepsight(
        *("use", "--backbone", f"local-dir:{clip_source}", "--image-size", 0, "--precision", "float32"),
        *("--downstream", "animals", "--upstream", "clipart-clothing", "--tasks", 3, "--test-shots", 2),
    )
    project.ran = project.repro()
    return project


@pytest.fixture
def done(first_run, tmp_path):
    return first_run.copy(tmp_path / "project")


def test_mistakes_are_looked_for_before_any_long_work(first_run):
    assert first_run.ran[:4] == ["check", "code", "method", "backbone"]
    assert set(first_run.ran) >= TRAINING | SUMMING_UP


def test_a_second_run_does_nothing(done):
    assert list(done.root.glob("src/**/__pycache__"))
    assert done.repro() == []


def test_a_forced_run_in_another_folder_gives_the_same_bytes(first_run, done):
    assert done.repro(force=True) == first_run.ran
    assert done.outputs() == first_run.outputs()
    assert (done.root / "dvc.lock").read_text() == (first_run.root / "dvc.lock").read_text()


def test_a_run_killed_in_task_3_continues_there_and_ends_the_same(first_run, done):
    def kill(stage, process):
        if stage == "train 3":
            time.sleep(0.2)
            process.kill()

    # As if no task had ever been trained.
    lock = yaml.safe_load((done.root / "dvc.lock").read_text())
    lock["stages"] = {name: stage for name, stage in lock["stages"].items() if not name.startswith("train")}
    (done.root / "dvc.lock").write_text(yaml.safe_dump(lock, sort_keys=False))
    shutil.rmtree(done.root / ".dvc/cache/runs")
    with pytest.raises(KeepsightError, match=r"^\['train 1', 'train 2', 'train 3'\]"):
        done.repro(kill)
    half_written = done.layout.checkpoint(3)
    half_written.mkdir(exist_ok=True)
    (half_written / "state.safetensors").write_bytes(b"half")
    assert done.repro() == ["train 3"]
    assert done.outputs() == first_run.outputs()


def test_another_method_encodes_nothing_and_going_back_trains_nothing(first_run, done):
    done.set(method="zero-shot")
    assert set(done.repro()) == {"check", "method"} | TRAINING | SUMMING_UP
    done.set(method="dfa-moe")
    assert set(done.repro()) <= {"check"} | SUMMING_UP
    assert done.outputs() == first_run.outputs()


def test_a_gin_value_retrains_but_a_comment_or_another_methods_value_does_not(done):
    done.edit("gin/dfa-moe.gin", "# inner routers", "# the inner routers")
    done.edit("gin/finetune.gin", "lr = 1e-5", "lr = 2e-5")
    assert done.repro() == ["method"]
    done.edit("gin/dfa-moe.gin", "tau_con = 0.15", "tau_con = 0.2")
    assert set(done.repro()) == {"method"} | TRAINING | SUMMING_UP


def test_another_upstream_set_never_retrains_or_reshards_and_can_be_dropped_again(first_run, done):
    done.add("trees", ["oak", "fir", "elm"], test=2)
    done.set(upstream=["clipart-clothing", "trees"])
    scoring = {"evaluate 1", "evaluate 2", "evaluate 3", "plan", "similarity"}
    assert set(done.repro()) == {"check", "shard trees", "zero_shot trees"} | scoring | SUMMING_UP
    done.set(upstream=["clipart-clothing"])
    assert set(done.repro()) <= {"check"} | SUMMING_UP
    assert done.outputs() == first_run.outputs()


def test_beta_reruns_only_the_similarity_and_what_follows(done):
    done.set(beta=2.0)
    assert set(done.repro()) == {"check", "similarity"} | SUMMING_UP


def test_appending_a_task_trains_that_task_alone(done):
    done.add("trees", ["oak", "fir"])
    done.keepsight("use", "--append", "trees")
    ran = done.repro()
    assert [stage for stage in ran if stage.startswith(("train", "evaluate"))] == ["train 4", "evaluate 4"]
    assert not [stage for stage in ran if "animals" in stage or "clipart" in stage]
    assert done.result("details.json")["stamp"]["tasks"][3] == ["fir", "oak"]


def test_library_code_reruns_the_stages_that_use_it(done):
    done.edit("src/keepsight/methods/finetune.py", "Sequential tuning", "Tuning")
    assert done.repro() == ["code", "method"]
    done.edit("src/keepsight/metrics/bootstrap.py", "RESAMPLES = 4000", "RESAMPLES = 7")
    assert set(done.repro()) == {"code", "method"} | SUMMING_UP
    done.edit("src/keepsight/methods/experts.py", "SCALE = 0.1", "SCALE = 0.2")
    assert set(done.repro()) == {"code", "method"} | TRAINING | SUMMING_UP


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"upstream": ["clipart-clothes"]}, "Did you mean 'clipart-clothing'"),
        ({"tasks": chain(7)}, "6 classes cannot be split into 7 tasks"),
        ({"bindings": ["lr_e3 = 1"]}, "Unknown setting of DfaMoe 'lr_e3'"),
    ],
)
def test_a_mistake_stops_the_run_at_once_with_one_line(done, values, message):
    done.set(**values)
    with pytest.raises(KeepsightError, match=rf"^\['check'(, 'method')?\]: error: .*{message}.*\n$"):
        done.repro()


def test_the_documented_method_works_from_outside_the_package(done):
    page = (done.root / "docs/new-method.md").read_text()
    files = re.findall(r"^`([\w/.-]+)`:\n\n```\w*\n(.*?)```", page, re.MULTILINE | re.DOTALL)
    assert [name for name, _ in files] == ["src/nearest_neighbour.py", "gin/nearest-neighbour.gin"]
    tiny.write(done.root, dict(files))
    done.keepsight("use", "--method", "nearest-neighbour", "--bind", "k = 3")
    assert set(done.repro()) == {"check", "code", "method"} | TRAINING | SUMMING_UP
    assert done.result("summary.json")["last_accuracy"] > 90
    done.keepsight("export", "../model")
    tiny.write(done.root.parent / "source-animals", tiny.files(["cat"]))
    command = [sys.executable, "-m", "keepsight", "predict", "--model", "model", "source-animals/test/cat/0.png"]
    refused, trusted = (
        subprocess.run([*command, *flag], cwd=done.root.parent, capture_output=True, text=True, check=False)
        for flag in ([], ["--trust-code"])
    )
    assert "say --trust-code" in refused.stderr
    assert trusted.stdout == "source-animals/test/cat/0.png\tcat\n"
    done.edit("src/nearest_neighbour.py", ".mean(1)", ".amax(1)")
    assert "train 1" in done.repro(targets=["train@0"])


def test_dvc_shows_the_metrics_and_plots(done):
    shown = json.loads(dvc(done.root, "metrics", "show", "--json"))[""]["data"]["results/summary.json"]["data"]
    assert shown["last_accuracy"] == done.result("summary.json")["last_accuracy"]
    plots = json.loads(dvc(done.root, "plots", "show", "--json"))
    assert set(plots["data"]) == {"accuracy", "zero-shot"}
    assert not plots.get("errors")


def test_a_temporary_experiment_runs_real_processes_on_its_own_snapshot(done):
    done.commit()
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    command = [sys.executable, "-m", "dvc", "exp", "run", "--temp", "--name", "trial", "-S", "beta=2e0"]
    subprocess.run(command, cwd=done.root, env=os.environ | {"PATH": path}, check=True)
    dvc(done.root, "exp", "apply", "trial")
    assert done.result("similarity.json")["beta"] == 2
