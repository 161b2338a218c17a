"""The properties that follow from ARCL-ViT's definition."""

import copy

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from timm.models._hub import save_for_hf

import tiny
from keepsight.artifacts.checkpoint import Checkpoint
from keepsight.backbones.backbone import Backbone
from keepsight.backbones.fetch import save_backbone
from keepsight.backbones.names import resolve
from keepsight.errors import KeepsightError
from keepsight.learning import configuration
from keepsight.methods.arcl import masks
from keepsight.methods.arcl.attention import self_attentions
from keepsight.methods.arcl.gradients import scale_steps, step_ratio
from keepsight.methods.arcl.method import Arcl
from keepsight.metrics.attention import drift
from workspace import REPOSITORY, Workspace

seeds = st.integers(0, 10**6)
PATCHES = 16


def attention(seed, layers=3):
    torch.manual_seed(seed)
    return list((3 * torch.randn(layers, 2, 1 + PATCHES, 1 + PATCHES)).softmax(-1))


def after_backward(folder, mask, *bindings):
    """ARCL in a later task with the mean mask `mask`, after one backward pass. Also the batch and ∂L/∂features."""
    method = configuration.build(configuration.resolve(REPOSITORY / "gin", "arcl", bindings=bindings))
    method.attach(Backbone(folder))
    method.known, method.learned.mask_sum, method.learned.mask_count = ("old",), mask, torch.tensor(1)
    method.learned.qkv.requires_grad_(True)
    generator = torch.Generator().manual_seed(0)
    pixels = torch.randint(256, (3, 3, tiny.SIZE, tiny.SIZE), dtype=torch.uint8, generator=generator)
    features = method.backbone.encode_pixels(pixels)
    direction = torch.randn(features.shape, generator=generator)
    (features * direction).sum().backward()
    return method, pixels, direction


def explicit_masked_gradients(folder, pixels, direction, m, axis):
    """The paper's three formulas, in float64, image by image and head by head, on a forward pass of its own."""
    backbone = Backbone(folder)
    tower = copy.deepcopy(backbone.model.visual).double()
    stream = tower._embeds(backbone.normalised(pixels).double()).requires_grad_()
    kept = []
    for block in tower.transformer.resblocks:
        x = block.ln_1(stream)
        heads = []
        projected = (x @ block.attn.in_proj_weight.T + block.attn.in_proj_bias).chunk(3, -1)
        for q, k, v in zip(*(part.chunk(2, -1) for part in projected), strict=True):
            a = q @ k.mT / 4
            s = a.softmax(-1)
            f = s @ v
            a.retain_grad(), f.retain_grad()
            heads.append((q, k, a, s, f))
        kept.append((x, heads))
        stream = stream + block.attn.out_proj(torch.cat([head[-1] for head in heads], -1))
        stream = stream + block.mlp(block.ln_2(stream))
    ((tower.ln_post(stream)[:, 0] @ tower.proj) * direction).sum().backward()

    gradients = []
    for (x, heads), layer_mask in zip(kept, m.double(), strict=True):
        tokens = torch.cat([torch.zeros(1), layer_mask])
        mask = tokens[:, None].expand(-1, 17) if axis == "rows" else tokens[None].expand(17, -1)
        images = range(len(x))
        g_q = [sum(x[b].T @ (a.grad[b] * mask) @ k[b] / 4 for b in images) for q, k, a, s, f in heads]
        g_k = [sum(x[b].T @ (a.grad[b] * mask).T @ q[b] / 4 for b in images) for q, k, a, s, f in heads]
        g_v = [sum(x[b].T @ (s[b] * mask).T @ f.grad[b] for b in images) for q, k, a, s, f in heads]
        gradients.append(torch.cat([*g_q, *g_k, *g_v], dim=1).T.detach())
    return gradients


@pytest.mark.parametrize("axis", ["rows", "columns"])
def test_masked_gradients_match_an_explicit_float64_computation(either, axis):
    mask = torch.rand(2, PATCHES, generator=torch.Generator().manual_seed(1))
    method, pixels, direction = after_backward(either, mask, f"mask_axis = '{axis}'")
    expected = explicit_masked_gradients(either, pixels, direction, mask, axis)
    assert expected[0].abs().max() > 1e-3
    for weight, gradient in zip(method.learned.qkv, expected, strict=True):
        torch.testing.assert_close(method.masked_gradients[weight].double(), gradient, atol=2e-5, rtol=1e-4)


def test_with_all_ones_the_masked_gradient_is_autograds(clip, monkeypatch):
    monkeypatch.setattr(Arcl, "token_mask", lambda _: torch.ones(2, 1 + PATCHES))
    method, *_ = after_backward(clip, torch.ones(2, PATCHES))
    for weight in method.learned.qkv:
        torch.testing.assert_close(method.masked_gradients[weight], weight.grad)


def test_the_mask_leaves_the_true_gradients_alone_and_the_last_block_still(clip):
    masked, *_ = after_backward(clip, torch.ones(2, PATCHES))
    plain, *_ = after_backward(clip, torch.ones(2, PATCHES), "mask = False")
    assert all(torch.equal(a.grad, b.grad) for a, b in zip(masked.learned.qkv, plain.learned.qkv, strict=True))
    first, last = (masked.masked_gradients[weight] for weight in masked.learned.qkv)
    assert first.any()
    assert not last.any()
    assert plain.masked_gradients == {}


def stepped(optimizer_class, factor):
    """A weight after two steps where g' = factor * g, or with no scaling for None."""
    torch.manual_seed(0)
    weight, masked = torch.nn.Parameter(torch.ones(4, 3)), {}
    optimizer = optimizer_class([weight], lr=0.1)
    scale_steps(optimizer, masked)
    gradients = torch.randn(2, 4, 3)
    for gradient in gradients:
        weight.grad = gradient
        if factor is not None:
            masked[weight] = factor * gradient
        optimizer.step()
    return weight.detach(), optimizer.state[weight], gradients.sum(0)


def test_the_scaled_step():
    plain, moments, _ = stepped(torch.optim.Adam, None)
    torch.testing.assert_close(stepped(torch.optim.Adam, 1.0)[0], plain)
    still, masked_moments, _ = stepped(torch.optim.Adam, 0.0)
    assert torch.equal(still, torch.ones(4, 3))
    torch.testing.assert_close(masked_moments, moments, rtol=0, atol=0)
    factor = torch.linspace(-3, 3, 12).view(4, 3)
    moved, _, gradient = stepped(torch.optim.SGD, factor)
    torch.testing.assert_close(moved, 1 - 0.1 * factor * gradient)


def test_the_ratio_is_clipped_and_zero_over_zero_is_one():
    assert step_ratio(torch.tensor([0.0, 1, -50, -1]), torch.tensor([0.0, 0, 1, 2])).tolist() == [1, 10, -10, -0.5]


@given(seeds)
def test_rollout_rows_sum_to_one_and_later_layers_multiply_from_the_left(seed):
    layers = attention(seed)
    rolled = masks.rollout(layers)
    torch.testing.assert_close(rolled.sum(-1), torch.ones(2, 3, 1 + PATCHES))
    first, second = ((torch.eye(1 + PATCHES) + layer) / 2 for layer in layers[:2])
    torch.testing.assert_close(masks.class_token_maps(layers, "layerwise")[:, 1], (second @ first)[:, 0, 1:])


@pytest.mark.parametrize("rule", masks.THRESHOLDS)
@given(seeds)
def test_a_threshold_protects_the_top_of_each_images_own_map(rule, seed):
    maps = masks.class_token_maps(attention(seed), "layerwise")
    mask = masks.THRESHOLDS[rule](maps)
    assert set(mask.unique().tolist()) <= {0, 1}
    assert (mask.gather(-1, maps.argsort(-1)).diff() <= 0).all()
    assert not mask.gather(-1, maps.argmax(-1, keepdim=True)).any()
    assert torch.equal(masks.THRESHOLDS[rule](maps[1:]), mask[1:])


def test_the_two_rules_cut_where_they_should():
    background, objects = torch.linspace(0, 0.1, 180), torch.linspace(0.3, 0.9, 16)
    mask = masks.density_mask(torch.cat([background, objects])[None])[0]
    assert mask[:177].all()  # the margin of 0.001 takes the background's top two patches along
    assert not mask[178:].any()
    assert masks.curvature_mask(torch.tensor([[1.0, 2, 3, 9, 10, 11]])).tolist() == [[1, 1, 1, 0, 0, 0]]


def test_the_other_regions():
    torch.manual_seed(0)
    mask = (torch.arange(PATCHES) < 12).float().expand(4, -1)
    assert torch.equal(masks.protect(mask, "unattended"), 1 - mask)
    scattered = masks.protect(mask, "random")
    assert scattered.sum(1).tolist() == [12] * 4
    assert not torch.equal(scattered, mask)


@pytest.fixture(scope="module")
def trained(encoded, tmp_path_factory):
    bindings = ["qkv_lr = 1e-2", "refine_epochs = 3"]
    return encoded.copy(tmp_path_factory.mktemp("arcl") / "w", method="arcl", bindings=bindings).plan().train()


def test_masks_accumulate_over_all_tasks(trained):
    first, last = trained.load(1), trained.load(3)
    assert (first.learned.mask_count, last.learned.mask_count) == (12, 36)
    assert (last.learned.mask_sum >= first.learned.mask_sum).all()
    mask = last.token_mask()
    assert 0 <= mask.min() < mask.max() <= 1
    assert not mask[:, 0].any()


def test_only_qkv_weights_and_heads_change(trained):
    fresh, first, last = (trained.load(task) for task in (0, 1, 3))
    states = [method.backbone.model.state_dict() for method in (fresh, last)]
    changed = {name for name in states[0] if not torch.equal(states[0][name], states[1][name])}
    assert changed == {f"visual.transformer.resblocks.{block}.attn.in_proj_weight" for block in (0, 1)}
    assert torch.equal(last.learned.task_heads[:2], first.learned.task_heads)
    assert torch.equal(last.gaussians.means[:2], first.gaussians.means)
    assert not torch.equal(last.learned.head, last.learned.task_heads)


def test_the_mask_lowers_the_drift_and_the_report_draws_the_maps(trained, tmp_path):
    masked = trained.copy(tmp_path / "a")
    plain = trained.copy(tmp_path / "b", bindings=[*trained.params.bindings, "mask = False"]).plan().train()
    assert 0 < masked.summarise(with_report=True)["attention_drift"] < plain.summarise()["attention_drift"]
    assert "Attention on images of task 1" in (masked.layout.results / "report.html").read_text()


@pytest.mark.parametrize(
    "switch",
    [
        "attention_map = 'raw'",
        "attention_map = 'rollout'",
        "threshold = 'curvature'",
        "region = 'random'",
        "refine = False",
    ],
)
def test_each_ablation_changes_the_training(trained, tmp_path, switch):
    ablated = trained.copy(tmp_path / "w", bindings=[*trained.params.bindings, switch]).plan().train(1, 2)
    ours, theirs = (Checkpoint.load(one.layout.checkpoint(2)).training["losses"] for one in (trained, ablated))
    assert ours != theirs


def test_drift_is_the_share_of_attention_that_moved():
    assert drift(np.array([[[2.0, 2, 0]]]), np.array([[[0.5, 0.25, 0.25]]])) == 25


def test_attention_that_is_not_plain_is_refused():
    with pytest.raises(KeepsightError, match="plain attention"):
        self_attentions(timm.models.VisionTransformer(32, 8, embed_dim=8, depth=1, num_heads=2, qk_norm=True))


@pytest.fixture(scope="module")
def plain_vit(tmp_path_factory):
    """A timm model, its name as a backbone, and the backbone stage's output."""
    source, out = tmp_path_factory.mktemp("timm"), tmp_path_factory.mktemp("plain")
    arguments = {"img_size": tiny.SIZE, "patch_size": 8, "embed_dim": 32, "depth": 2, "num_heads": 2}
    torch.manual_seed(0)
    model = timm.create_model("vit_tiny_patch16_224.augreg_in21k", num_classes=5, **arguments).eval()
    save_for_hf(model, source, model_args=arguments, safe_serialization=True)
    name = f"timm:local-dir:{source}"
    save_backbone(name, resolve(name, REPOSITORY / "pipeline/backbones.yaml"), out)
    return model, name, out


@torch.no_grad()
def test_a_timm_vit_keeps_its_features_under_observation(plain_vit):
    model, _, folder = plain_vit
    backbone = Backbone(folder)
    configuration.build(configuration.resolve(REPOSITORY / "gin", "arcl")).attach(backbone)
    pixels = torch.randint(256, (2, 3, tiny.SIZE, tiny.SIZE), dtype=torch.uint8)
    torch.testing.assert_close(backbone.encode_pixels(pixels), model.forward_features(pixels / 127.5 - 1)[:, 0])
    assert Backbone(folder, image_size=16).encode_pixels(pixels[..., :16, :16]).shape == (2, 32)


def test_without_a_text_tower_scr_is_not_applicable(plain_vit, tmp_path):
    _, name, folder = plain_vit
    workspace = Workspace.create(tmp_path / "w", folder, upstream={}, method="arcl")
    workspace = workspace.copy(tmp_path / "named", backbone=name)
    summary = workspace.plan().train().summarise(with_report=True)
    assert summary["scr"] is summary["frozen_last_accuracy"] is None
    assert summary["last_accuracy"] > 50
    assert "SCR is not applicable: the backbone has no text tower." in summary["notes"]
    with pytest.raises(KeepsightError, match="dfa-moe needs a text tower"):
        workspace.copy(tmp_path / "other", method="dfa-moe").plan()
