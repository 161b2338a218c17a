"""What every method in gin/ must do."""

import copy
import dataclasses
import itertools
import shutil
from unittest import mock

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import tiny
from keepsight.data import embeddings
from keepsight.data.features import Features
from keepsight.data.images import Blob
from keepsight.data.shards import Shards
from keepsight.learning import lifecycle
from keepsight.scenarios.predictions import Evaluation
from stages import evaluate
from workspace import METHODS, UPSTREAM, Workspace


@pytest.fixture(scope="module", params=METHODS)
def trained(request, encoded, tmp_path_factory):
    """A workspace after two tasks. `live` is the object that learned the second."""
    workspace = encoded.copy(tmp_path_factory.mktemp("trained") / "w", method=request.param).plan()
    with mock.patch.object(lifecycle, "learn_task", wraps=lifecycle.learn_task) as spy:
        workspace.train(1, 2)
    workspace.live = spy.call_args.args[0]
    return workspace


def checkpoint(workspace, task):
    return tiny.contents(workspace.layout.checkpoint(task))


def test_the_same_seed_gives_the_same_bytes(trained, tmp_path):
    torch.manual_seed(123)  # whatever was drawn before must not matter
    again = trained.copy(tmp_path / "w").train(1, 2)
    assert checkpoint(again, 2) == checkpoint(trained, 2)


def test_another_seed_changes_whatever_is_trained_by_gradients(trained, tmp_path):
    other = trained.copy(tmp_path / "w", seed=1).train(1)
    has_steps = lifecycle.Checkpoint.load(other.layout.checkpoint(1)).training["steps"] > 0
    assert (checkpoint(other, 1) != checkpoint(trained, 1)) == has_steps


@torch.no_grad()
def test_a_reloaded_method_scores_the_same(trained):
    reloaded = trained.load(2)
    for test, classes in trained.scored(2):
        scores = reloaded.score(test.images, classes)
        assert scores.shape == (len(test.images), len(classes))
        assert torch.equal(scores, trained.live.score(test.images, classes))


@torch.no_grad()
def test_a_score_depends_on_no_other_image(trained):
    method = trained.load(2)
    for test, classes in trained.scored(2):
        together = method.score(test.images, classes)
        order = torch.randperm(len(test.images), generator=torch.Generator().manual_seed(0))
        alone = torch.cat([method.score(test.images[position], classes) for position in order.split(1)])
        shuffled = method.score(test.images[order], classes)
        for scores in (alone, shuffled):
            torch.testing.assert_close(scores, together[order], rtol=1e-4, atol=1e-5 * together.abs().max().item())


@torch.no_grad()
def test_scores_follow_the_names_that_are_asked_about(trained):
    method = trained.load(2)
    test, classes = trained.scored(2)[0]
    rotated = type(classes).join([classes[1:], classes[:1]])
    expected = method.score(test.images, classes).roll(-1, dims=1)
    torch.testing.assert_close(method.score(test.images, rotated), expected, rtol=1e-4, atol=1e-5)


def test_training_reads_only_the_current_tasks_training_images(trained, tmp_path):
    workspace = trained.copy(tmp_path / "w")
    layout, rereads = workspace.layout, trained.params.method == "joint"
    shutil.rmtree(layout.zero_shot("animals"))
    (layout.shards("animals") / "test-000000.tar").unlink()
    features = Features.load(layout.features("animals"))
    allowed = np.isin(features.labels, [0, 1, 2, 3] if rereads else [2, 3])
    poisoned = np.where(allowed[:, None], features.images, np.nan).astype("float32")
    dataclasses.replace(features, images=poisoned).save(layout.features("animals"))

    with mock.patch.object(Blob, "read", autospec=True, side_effect=Blob.read) as read:
        workspace.train(2)
    opened = {call.args[0] for call in read.call_args_list}
    inner = itertools.compress(embeddings.blobs(layout.features("animals")), allowed)
    assert opened <= {*Shards(layout.shards("animals")).blobs("train", features.ids[allowed]), *inner}
    assert checkpoint(workspace, 2) == checkpoint(trained, 2)


def test_only_a_method_that_says_so_stores_images(trained):
    state = load_file(trained.layout.checkpoint(2) / "state.safetensors")
    holds_pixels = any(tensor.shape[-3:] == (3, tiny.SIZE, tiny.SIZE) for tensor in state.values())
    assert holds_pixels == any("stores images" in caveat for caveat in trained.live.caveats)


def test_predictions_do_not_depend_on_test_labels(trained, tmp_path):
    workspace = trained.copy(tmp_path / "w")

    def predictions():
        workspace.run(evaluate.evaluate, 2)
        scored = Evaluation.load(workspace.layout.evaluation(2)).downstream
        return scored.labels[scored.ids.argsort()].tolist(), scored.method[scored.ids.argsort()].tolist()

    labels, before = predictions()
    features = copy.deepcopy(Features.load(workspace.layout.zero_shot("animals")))
    features.labels[features.labels < 4] = 3 - features.labels[features.labels < 4]
    features.save(workspace.layout.zero_shot("animals"))
    other_labels, after = predictions()
    assert other_labels != labels
    assert after == before


def test_its_export_gives_the_pipelines_predictions(trained, tmp_path):
    workspace = trained.copy(tmp_path / "w").train(3)
    workspace.summarise()
    model, files = workspace.exported(tmp_path / "model")
    last = Evaluation.load(workspace.layout.evaluation(3))
    expected = [tiny.CLASSES[label] for label in last.downstream.method[last.downstream.ids.argsort()]]
    assert [one["label"] for one in model.predict(files)] == expected
    names = sorted(UPSTREAM["far"])
    unseen = model.predict(workspace.layout.root / "sources/far/test", names)
    assert [one["label"] for one in unseen] == [names[label] for label in last.upstream["far"].method]


def test_it_gets_a_summary_in_bfloat16_on_the_stitched_architecture(trained, stitched_workspace, tmp_path):
    workspace = stitched_workspace.copy(tmp_path / "w", method=trained.params.method)
    summary = workspace.plan().train().summarise()
    assert summary["method"] == trained.params.method
    assert summary["intervals"]["scr"][0] <= summary["scr"] <= summary["intervals"]["scr"][1]


@pytest.fixture(scope="module")
def stitched_workspace(tmp_path_factory, stitched):
    upstream = {"far": ("ship", "car", "jet")}
    tasks = [{"id": 1, "after": 0}, {"id": 2, "after": 1}]
    root = tmp_path_factory.mktemp("bfloat16")
    return Workspace.create(root, stitched, upstream=upstream, tasks=tasks, precision="bfloat16", shots=3)
