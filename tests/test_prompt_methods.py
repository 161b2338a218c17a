"""L2P, DualPrompt, CODA-Prompt, CoOp and MG-CLIP do what their specifications say. The contract covers the rest."""

import math
from unittest import mock

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

import tiny
from keepsight import Classifier, Tagger
from keepsight.artifacts.checkpoint import Checkpoint
from keepsight.backbones.backbone import Backbone
from keepsight.commands.export import export
from keepsight.learning import configuration
from keepsight.learning.method import cosines
from keepsight.methods.l2p import most_frequent
from keepsight.methods.mg_clip import MgClip, fused, wrong_class_mean
from keepsight.params import chain
from tag_shelves import batch
from test_prompt_seams import PIXELS, vits  # noqa: F401
from workspace import REPOSITORY


def built(name, *bindings, scenario="class_incremental"):
    return configuration.build(configuration.resolve(REPOSITORY / "gin", name, bindings=bindings, scenario=scenario))


def after_two_tasks(source, root, name, *bindings):
    workspace = source.copy(root, method=name, bindings=list(bindings)).plan().train(1, 2)
    return workspace, workspace.load(1), workspace.load(2)


def training(workspace, task):
    return Checkpoint.load(workspace.layout.checkpoint(task)).training


def test_l2p_votes_in_training_and_pulls_only_the_chosen_keys(clip):
    assert most_frequent(torch.tensor([[4, 2], [2, 3], [1, 4], [2, 0]]), 5).tolist() == [[2, 4]]
    method = built("l2p", "pool_size = 3", "top_k = 1", "key_weight = 0.5")
    method.attach(Backbone(clip))
    method.learned.keys.data = torch.eye(3, 16)
    method.learned.prompts.data.normal_(generator=torch.Generator().manual_seed(0))
    queries = torch.eye(16)[[2, 2, 2, 0, 1]]
    voted, terms = method.training_features(PIXELS, queries)
    assert terms["keys"].item() == pytest.approx(-0.5 * 3 / 5)
    same = torch.isclose(voted, method.features(PIXELS, queries), atol=1e-5).all(1)
    assert same.tolist() == [True, True, True, False, False]
    with pytest.raises(ValueError, match="top_k cannot be above pool_size"):
        built("l2p", "top_k = 11").check([])


def test_dualprompt_freezes_a_tasks_own_parts_and_starts_the_next_from_them(encoded, tmp_path):
    workspace, first, second = after_two_tasks(encoded, tmp_path / "w", "dualprompt", "epochs = 1", "lr = 1e-4")
    for name in ("experts", "keys", "head"):
        assert torch.equal(getattr(second.learned, name).old, getattr(first.learned, name).new)
    assert not torch.equal(second.learned.general, first.learned.general)
    assert 0 < (second.learned.experts.new - first.learned.experts.new).abs().max() < 1e-3
    assert 0 <= training(workspace, 2)["log"]["own_key_share"] <= 1
    second.learned.experts.new.normal_(generator=torch.Generator().manual_seed(0))
    found = second.features(PIXELS[[0, 0]], second.learned.keys.all())
    torch.testing.assert_close(found[0], second.prompted(PIXELS[:1], second.learned.experts.old)[0])
    assert not torch.allclose(found[0], found[1], atol=1e-3)


def test_coda_prompt_adds_components_and_keeps_the_old_ones(encoded, tmp_path):
    workspace, first, second = after_two_tasks(encoded, tmp_path / "w", "coda-prompt", "epochs = 1")
    for earlier, later in zip(first.learned.pools, second.learned.pools, strict=True):
        assert torch.equal(later.prompts.old, earlier.prompts.new)
        assert not torch.allclose(later.masks.new.norm(dim=1), torch.ones(10))
    assert training(workspace, 2)["trainable_parameters"] == 2 * 10 * (8 * 32 + 16 + 16) + 2 * 17
    rates = [built("coda-prompt").schedule()(step, 40) for step in (0, 1, 2, 39)]
    assert rates == pytest.approx([1, 1, math.cos(0.495 * math.pi / 19), math.cos(0.495 * math.pi)])


@torch.no_grad()
def test_coop_starts_as_the_frozen_model_and_its_context_serves_unseen_names(encoded, tmp_path):
    bindings = ["text_start = 'a photo of a'", "epochs = 2", "lr = 0.02"]
    workspace, first, second = after_two_tasks(encoded, tmp_path / "w", "coop", *bindings)
    _, (test, unseen) = workspace.scored(2)
    frozen = cosines(test.images.frozen, second.backbone.encode_prompts([f"a photo of a {n}." for n in unseen.names]))
    assert not torch.allclose(second.score(test.images, unseen), frozen, atol=1e-4)
    assert second.learned.context.all().shape == (1, 4, 8)
    assert not torch.equal(first.learned.context.new, second.learned.context.new)
    first.learned.context.new.copy_(first.new_contexts(1))
    torch.testing.assert_close(first.score(test.images, unseen), frozen)
    assert [built("coop").rate_factor(epoch) for epoch in (0, 100)] == pytest.approx([1e-5 / 2e-3, 0.5])


@torch.no_grad()
def test_coop_with_a_context_for_each_class_keeps_old_and_unseen_texts(encoded, tmp_path):
    workspace, first, second = after_two_tasks(encoded, tmp_path / "w", "coop", "class_specific = True", "epochs = 2")
    (_, learned), (_, near) = workspace.scored(2)
    torch.testing.assert_close(second.texts(learned)[:2], first.texts(learned[:2]))
    assert (second.texts(near) == near.frozen).all(1).tolist() == [name != "ant" for name in near.names]
    assert "SCR is 0" in second.caveats[0]


def test_mg_clips_formulas():
    assert wrong_class_mean(torch.tensor([[9.0, 1, 2], [3, 6, 9]]), torch.tensor([0, 2])) == 3
    found = fused(torch.tensor([[50.0, 0]]), torch.tensor([[0.0, math.log(3)]]), 4).exp()
    assert found[0].tolist() == pytest.approx([math.e / (math.e + 1) + 1, 1 / (math.e + 1) + 3])


@pytest.mark.parametrize(("gaps", "epochs"), [([0.2, 0.19, 0.181, 0.179], 2), ([0.2, 0.23], 1), ([-0.2] * 4, 3)])
def test_mg_clip_takes_the_most_epochs_that_keep_the_gap_and_undoes_its_trial(encoded, tmp_path, gaps, epochs):
    bindings = ["epochs = 3", "drift_limit = 0.1", "batch_size = 12", "lr = 0.01"]
    with mock.patch.object(MgClip, "gap", side_effect=gaps):
        workspace = encoded.copy(tmp_path / "w", method="mg-clip", bindings=bindings).plan().train(1, 2)
    first, second = training(workspace, 1), training(workspace, 2)
    assert first["log"]["epochs"] == second["log"]["epochs"] == len(second["losses"]["towers"]) == epochs
    assert "trial" not in second["losses"]
    assert first["losses"]["towers"][0] == pytest.approx(first["losses"]["trial"][0], rel=1e-4)


@torch.no_grad()
def test_mg_clips_head_starts_at_the_tuned_class_means(encoded, tmp_path):
    bindings = ["head_epochs = 1", "head_lr = 0.0", "epochs = 2", "drift_limit = 0.1"]
    workspace = encoded.copy(tmp_path / "w", method="mg-clip", bindings=bindings).plan()
    with mock.patch.object(MgClip, "train_head", autospec=True, side_effect=MgClip.train_head) as spy:
        method = workspace.train(1).load(1)
    task = spy.call_args.args[1]
    tuned = method.backbone.encode_images(task.images.blobs)
    assert not torch.allclose(tuned, task.images.frozen)
    means = torch.stack([rows.mean(0) for rows in task.by_class(tuned / tuned.norm(dim=1, keepdim=True))])
    torch.testing.assert_close(method.learned.head.all(), means)
    expected = cross_entropy(cosines(tuned, means), task.labels).item()
    assert training(workspace, 1)["losses"]["head"] == pytest.approx([expected], rel=1e-4)


def test_a_tag_that_is_not_checked_gives_no_gradient():
    logits = torch.zeros(2, 2, requires_grad=True)
    checked = torch.tensor([[True, False], [True, True]])
    built("l2p", scenario="multi_label").class_loss(logits, torch.eye(2), checked).backward()
    assert logits.grad.tolist() == [[-0.25, 0], [0.25, -0.25]]


def photos(names, numbers):
    return [tiny.picture(name, n) for name in names for n in numbers], [name for name in names for _ in numbers]


@pytest.mark.parametrize(
    "name", ["l2p", *(pytest.param(n, marks=pytest.mark.slow) for n in ("dualprompt", "coda-prompt"))]
)
def test_it_learns_on_a_vit_from_timm_with_a_query_from_augmented_pixels(vits, name):  # noqa: F811
    source, names = vits["timm"].parent / "source", tiny.CLASSES[:2]
    bindings = {"epochs": 20, "lr": 0.01, "augmentation": ["slight_crop"]}
    model = Classifier(f"timm:local-dir:{source}", name, precision="float32", tuning="paper", bindings=bindings)
    assert model.fit(*photos(names, range(6))).score(*photos(names, range(6, 10))) == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["l2p", "dualprompt"])
def test_a_tagger_learns_and_goes_on_after_loading(clip_source, tmp_path, name):
    bindings, asked = {"epochs": 10, "lr": 0.03}, batch(["ant", "bee"], 16, first=100)
    tagger = Tagger(f"local-dir:{clip_source}", name, precision="float32", bindings=bindings)
    assert tagger.fit(*batch(["ant", "bee"], 32)).score(*asked) > 0.8
    tagger.save(tmp_path / "model")
    more = batch(["cat", "dog"], 16, first=200)
    loaded = Tagger.load(tmp_path / "model").partial_fit(*more)
    np.testing.assert_allclose(
        loaded.predict_proba(asked[0]), tagger.partial_fit(*more).predict_proba(asked[0]), atol=1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "name"),
    [*(("encoded", name) for name in ("l2p", "dualprompt", "coda-prompt", "coop", "mg-clip")), ("scenes", "l2p")],
)
def test_it_exports_to_onnx(request, tmp_path, data, name):
    """The export refuses a graph that misses the model's probabilities."""
    workspace = request.getfixturevalue(data).copy(tmp_path / "w", method=name, tasks=chain(2), upstream=[])
    workspace.plan().train().summarise()
    (workspace.layout.results / "summary.txt").touch()
    export(workspace.layout, tmp_path / "graph", onnx=True)
    assert (tmp_path / "graph/classes.txt").read_text().split() == list(tiny.CLASSES)
