"""`keepsight check-gpu` on tiny models and the stand-in for a card. Nothing is timed or compiled."""

import json
import subprocess
import sys
from unittest import mock

import pytest
import torch

import tiny
from cards import on_a_card
from keepsight.commands import cli
from keepsight.commands.bench import contracts, gpu, gpu_rows, plain
from keepsight.commands.bench.workload import Sizes, Workload
from keepsight.errors import KeepsightError

TINY = {"model": tiny.CLIP_CONFIG, "photo": (40, 32), "scored": 4, "step_batch": 4, "step_classes": 2}


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_rows, "_TURNS", 1)
    monkeypatch.setattr(gpu_rows, "_REPEATS", 1)
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    return Workload(tmp_path, Sizes(**TINY), "float32")


def test_it_is_refused_without_a_card(monkeypatch):
    monkeypatch.setattr(gpu, "device", lambda: torch.device("cpu"))
    with pytest.raises(KeepsightError, match="would run on the cpu, and not on a CUDA card"):
        gpu.check()


def test_each_ratio_is_to_the_faster_of_the_other_sides(load):
    seconds = iter([9, 9, 9, 1, 4, 2] * 3)  # the first calls, and then one turn
    with mock.patch.object(gpu_rows, "timed", lambda call: (next(seconds), call())):
        races = [*gpu_rows.encoding(load), gpu_rows.step(load)]
    assert [race.ratio for race in races] == [2, 2, 2]
    assert races[0].images_per_second == {"Keepsight": 4, "open_clip": 1, "compiled": 2}


def test_an_encoder_that_computes_something_else_gives_no_figure(load):
    images = plain.PlainClip.images
    with (
        mock.patch.object(plain.PlainClip, "images", lambda clip, pixels: images(clip, pixels.flip(-1))),
        pytest.raises(KeepsightError, match="disagree on image features"),
    ):
        gpu_rows.encoding(load)


def test_a_broken_rule_and_a_crash_are_both_reported_and_fail_the_command(capsys):
    outcomes = [None, AssertionError("gda breaks the contract"), RuntimeError("no kernel image")]
    with mock.patch.object(contracts, "check_method", side_effect=outcomes):
        found = [contracts.verdict("class_incremental", name) for name in ("prototype", "gda", "rail")]
    with (
        on_a_card(),
        mock.patch.object(contracts, "verdicts", return_value=found) as verdicts,
        mock.patch("torch.cuda.get_device_name", return_value="a card"),
    ):
        assert cli.app(["check-gpu", "--no-timings", "--json"], standalone_mode=False) == 1
    assert {("class_incremental", "dfa-moe"), ("multi_label", "declip"), ("generation", "eca")} < {
        *verdicts.call_args.args[0]
    }
    text = gpu.render(json.loads(capsys.readouterr().out))
    assert "1 of 3 methods meet their contract." in text
    assert "gda (class_incremental): gda breaks the contract" in text
    assert "RuntimeError: no kernel image" in text


@pytest.mark.slow
def test_it_needs_no_dvc():
    script = (
        "import sys; sys.modules['dvc'] = sys.modules['dvclive'] = None\n"
        "from keepsight.commands.bench import contracts, gpu\n"
        "print(contracts.verdict('class_incremental', 'dfa-moe').fault)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "None"
