"""Open-vocabulary accuracy."""

import numpy as np
import pytest

import tiny
from keepsight.artifacts.features import Features
from keepsight.learning.method import Method
from keepsight.methods.moe_adapters import MoeAdapters
from keepsight.scenarios.class_incremental import vocabulary
from workspace import UPSTREAM

KEYS = ("open_downstream_accuracy", "open_upstream_accuracy", "frozen_open_upstream_accuracy")


def test_the_frozen_model_chooses_among_all_names_with_a_shared_one_merged(encoded, tmp_path, monkeypatch):
    monkeypatch.setattr(vocabulary, "_IMAGES_AT_ONCE", 5)
    workspace = encoded.copy(tmp_path / "w", method="zero-shot")
    summary = workspace.plan().train().summarise(with_report=True)

    sets = {"animals": tiny.CLASSES, **{name: sorted(names) for name, names in UPSTREAM.items()}}
    features = {name: Features.load(workspace.layout.zero_shot(name)) for name in sets}
    names = np.concatenate(list(sets.values()))
    texts = np.concatenate([one.texts for one in features.values()])
    right = {
        name: names[(one.images @ texts.T).argmax(1)] == np.array(sets[name])[one.labels]
        for name, one in features.items()
    }
    downstream = 100 * right.pop("animals").mean()
    upstream = 100 * np.concatenate(list(right.values())).mean()
    assert [summary[key] for key in KEYS] == pytest.approx([downstream, upstream, upstream])
    assert upstream < np.mean([one["frozen"] for one in workspace.details()["upstream"].values()])
    assert workspace.evaluation(3).groups["open/near"].labels.min() == tiny.CLASSES.index("ant")
    assert "Open, upstream" in (workspace.layout.results / "summary.txt").read_text()


def test_it_shows_up_a_head_that_is_bypassed(encoded, tmp_path):
    names = ("gda", "keepsight-v1", "keepsight")
    gda, first, ours = (encoded.copy(tmp_path / name, method=name).plan().train().summarise() for name in names)
    assert gda["open_downstream_accuracy"] == gda["frozen_open_downstream_accuracy"] < gda["last_accuracy"] - 50
    assert first["open_downstream_accuracy"] > first["last_accuracy"] - 10
    assert ours["open_downstream_accuracy"] > gda["open_downstream_accuracy"] + 30  # these texts mean nothing


def test_without_upstream_sets_it_is_not_defined(encoded, tmp_path):
    summary = encoded.copy(tmp_path / "w", method="gda", upstream=[]).plan().train().summarise()
    assert [summary[key] for key in KEYS] == [None] * 3


def test_features_are_reused_only_where_a_method_leaves_scoring_alone(encoded, tmp_path, monkeypatch):
    workspace = encoded.copy(tmp_path / "w", method="moe-adapters").plan().train()
    once, passes = workspace.summarise(), workspace.evaluation(3).passes["image"]
    monkeypatch.setattr(MoeAdapters, "score", lambda *given: Method.score(*given))
    assert workspace.summarise() == once | {"calibration_error": None}  # scores of its own have no known scale
    assert (passes, workspace.evaluation(3).passes["image"]) == (24 + 36, 2 * (24 + 36))
