"""Probabilities, rejection, the kinds of input, ONNX, and the tutorial that shows them."""

import json
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import Ridge

import keepsight
import tiny
from keepsight.commands.export import export
from keepsight.errors import KeepsightError
from keepsight.inference import onnx_graph
from keepsight.methods.zero_shot import ZeroShot
from keepsight.metrics import intervals, suspects
from keepsight.params import chain
from projects import follow_tutorial
from workspace import REPOSITORY


def finished(source, root, method, **values):
    workspace = source.copy(root, method=method, tasks=chain(2), upstream=[], **values)
    workspace.plan().train().summarise()
    (workspace.layout.results / "summary.txt").touch()
    return workspace


@pytest.fixture(scope="module")
def model(encoded, tmp_path_factory):
    folder = tmp_path_factory.mktemp("answers")
    return finished(encoded, folder / "w", "keepsight").exported(folder / "model")[0]


def test_top_lists_probabilities_with_the_likeliest_first(model):
    (few,), (every,) = (model.predict(tiny.picture("dog", 50), top=count) for count in (2, 99))
    shares = [one["probability"] for one in every["top"]]
    assert few["top"] == every["top"][:2]
    assert few["top"][0] == {"label": "dog", "id": "dog", "probability": max(shares)}
    assert (len(shares), sum(shares), shares) == (6, pytest.approx(1), sorted(shares, reverse=True))
    (mixed,) = model.predict(tiny.picture("dog", 50), ["dog", "yak"], top=2)
    assert {one["label"]: one["id"] for one in mixed["top"]} == {"dog": "dog", "yak": None}


def test_reject_turns_away_strangers_and_its_rate_is_adjustable(model):
    known = [tiny.picture(name, number) for name in tiny.CLASSES for number in range(50, 60)]
    strangers = [tiny.picture(f"stranger {number}", 0) for number in range(20)]

    def rejected(images, rate):
        return np.mean([one["label"] is None is one["id"] for one in model.predict(images, reject=rate)])

    assert rejected(known, True) <= 0.1 < 0.8 <= rejected(strangers, True)  # of random patterns, under random weights
    assert 0.2 < rejected(known, 0.5) < 0.7
    assert rejected(strangers, False) == 0


def test_bytes_arrays_and_broken_files_each_get_a_row(model, tmp_path):
    image = tiny.picture("eel", 50)
    (tmp_path / "broken.jpg").write_bytes(b"no")
    given = [tiny.encoded(image), tmp_path / "broken.jpg", np.asarray(image), np.zeros((3, 8, 8)), image]
    rows = model.predict(given, top=1)
    assert [rows[n]["label"] for n in (0, 2, 4)] == ["eel"] * 3
    assert np.ptp([rows[n]["top"][0]["probability"] for n in (0, 2, 4)]) < 1e-5
    assert (rows[1]["path"], rows[1]["label"]) == (str(given[1]), None)
    assert "not an image" in rows[1]["error"]
    assert "has its channels first" in rows[3]["error"]
    assert [len(model.predict(one)) for one in (given[0], given[2], np.stack([given[2]] * 3))] == [1, 1, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top": 0}, "from 1 up"),
        ({"reject": 5}, "between 0 and 1"),
        ({"reject": True, "classes": ["ant", "yak"]}, "no other names"),
    ],
)
def test_bad_options_are_refused(model, options, message):
    with pytest.raises(KeepsightError, match=message):
        model.predict(tiny.picture("ant", 0), **options)


@given(st.integers(1, 60), st.integers(0, 60))
def test_the_interval_of_an_accuracy_is_scipys_wilson(hits, misses):
    expected = stats.binomtest(hits, hits + misses).proportion_ci(method="wilson")
    assert intervals.wilson(np.arange(hits + misses) < hits) == pytest.approx(100 * np.array(expected), abs=1e-4)


def test_the_interval_of_a_gain_has_width_and_covers_with_few_images():
    random, everything = np.random.RandomState(0), np.ones(4, bool)
    assert intervals.paired(everything, ~everything) == pytest.approx([7.03, 100], abs=0.01)
    found = np.array([intervals.paired(random.rand(12) < 0.95, random.rand(12) < 0.8) for _ in range(2000)])
    assert np.mean((found[:, 0] <= 15) & (found[:, 1] >= 15)) > 0.93


def test_a_doubt_is_what_a_fit_without_that_image_says():
    random, labels = np.random.RandomState(0), np.arange(3).repeat(5)
    x = random.randn(15, 4) + 2 * np.eye(4)[labels]
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    scaled, targets = (x - x.mean(0)) / (x - x.mean(0)).var(0).sum() ** 0.5, np.eye(3)[labels]
    fits = [Ridge(suspects.RIDGE).fit(np.delete(scaled, n, 0), np.delete(targets, n, 0)) for n in range(15)]
    scores = np.concatenate([fit.predict(row[None]) for fit, row in zip(fits, scaled, strict=True)])
    best, margins = suspects.doubts(x, labels, np.empty((3, 0)))
    assert best.tolist() == scores.argmax(1).tolist()
    np.testing.assert_allclose(margins, scores.max(1) - scores[range(15), labels], atol=1e-4)


# One of each kind of graph. The contract checks every method's `scorer`, and each export checks itself.
# The tutorial exports keepsight's graph too, and that has a kernel as ProKeR's does.
@pytest.mark.parametrize(
    "method",
    [
        "dfa-moe",
        "lada",
        pytest.param("keepsight", marks=pytest.mark.slow),
        pytest.param("proker", marks=pytest.mark.slow),
    ],
)
def test_the_onnx_graph_gives_the_models_probabilities(encoded, tmp_path, method):
    small = {"lada": ["epochs = 1", "view_count = 0"], "proker": ["view_count = 0"]}
    workspace = finished(encoded, tmp_path / "w", method, bindings=small.get(method, []))
    export(workspace.layout, tmp_path / "graph", onnx=True)
    model, _ = workspace.exported(tmp_path / "model")
    images = np.stack([np.asarray(tiny.picture(name, 50).resize((32, 32))) for name in tiny.CLASSES[:5]])
    session = onnxruntime.InferenceSession(tmp_path / "graph/model.onnx")
    names = (tmp_path / "graph/classes.txt").read_text().splitlines()
    (found,) = session.run(["probabilities"], {"prepared_images": images})
    expected = [{one["label"]: one["probability"] for one in row["top"]} for row in model.predict(images, top=6)]
    np.testing.assert_allclose(found, [[row[name] for name in names] for row in expected], atol=5e-3)


def test_a_graph_that_cannot_be_made_or_is_wrong_is_refused_and_leaves_nothing(encoded, tmp_path, monkeypatch):
    workspace, forward = finished(encoded, tmp_path / "w", "zero-shot"), onnx_graph._WithNovelty.forward
    monkeypatch.setattr(onnx_graph._WithNovelty, "forward", lambda self, images: forward(self, 255 - images))
    with pytest.raises(KeepsightError, match="graph of zero-shot misses a probability"):
        export(workspace.layout, tmp_path / "model", onnx=True)
    monkeypatch.setattr(ZeroShot, "scorer", lambda *_: None)
    with pytest.raises(KeepsightError, match="zero-shot cannot be exported to ONNX"):
        export(workspace.layout, tmp_path / "model", onnx=True)
    assert [path.name for path in tmp_path.iterdir()] == ["w"]


def test_the_tutorial_as_written(clip_source, tmp_path):
    page = (REPOSITORY / "docs/living-classifier.md").read_text()
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    folders = {"birds": ("crow gull heron rook wren", 0), "week-2": ("barn_owl crow", 8)}
    folders["audit"] = ("barn_owl rook", 16)
    for folder, (names, first) in folders.items():
        files = {f"{name}/{n}.png": tiny.picture(name, first + n) for name in names.split() for n in range(8)}
        tiny.write(tmp_path / folder, {name: tiny.encoded(one.resize((45, 36))) for name, one in files.items()})
    tiny.write(tmp_path, {"fixes.csv": dict(blocks)["csv"], "serve.py": dict(blocks)["python"]})
    project, printed = follow_tutorial(blocks, tmp_path, clip_source)
    assert project.result("summary.json")["scr"] is None
    assert "On the 10 test photos that it had before, the accuracy went from" in printed["keepsight teach ~/week-2"]
    assert re.search(r"crow +crow +16 +14 +2\n.*Nothing is pending", printed["keepsight status"], re.DOTALL)
    assert "rook/3.png from rook to crow" in printed["keepsight teach ~/fixes.csv"]
    assert "Fixed: 8\n" in printed["keepsight evaluate ~/audit --against ~/first-model --min-accuracy 80"]
    (owl,) = json.loads(printed["keepsight predict ~/week-2/barn_owl/0.png --top 3 --json"])
    assert (owl["label"], owl["id"], len(owl["top"])) == ("barn owl", "barn_owl", 3)
    assert (tmp_path / "bird-model/classes.txt").read_text() == "crow\nherring gull\nheron\nwren\nbarn owl\n"

    (bare := tmp_path / "packages").mkdir()
    for package in Path(sysconfig.get_path("platlib")).iterdir():
        if package.name in ("numpy", "numpy.libs", "onnxruntime", "PIL", "pillow.libs"):
            (bare / package.name).symlink_to(package)

    def python(*words):
        options = {"env": {"PYTHONPATH": str(bare)}, "cwd": tmp_path, "capture_output": True, "text": True}
        return subprocess.run([sys.executable, "-S", *map(str, words)], check=False, **options)

    assert "No module named 'torch'" in python("-c", "import torch").stderr
    served = python("serve.py", "bird-model", owl["path"])
    (owl,) = keepsight.load(tmp_path / "bird-model").predict(owl["path"], top=1)
    assert served.stdout == f"{owl['path']}\tbarn owl\t{owl['top'][0]['probability']:.2f}\n", served.stderr
