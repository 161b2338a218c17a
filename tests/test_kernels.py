"""The kernels for frozen weights give what the plain layers give, and int8 is close, and refused in time."""

import copy
import os
import subprocess
import sys
from unittest import mock

import numpy as np
import onnx
import pytest
import timm.data
import torch
from PIL import Image
from torch.nn.functional import linear

import tiny
from keepsight.artifacts.checkpoint import Checkpoint
from keepsight.artifacts.features import Features
from keepsight.backbones import attention, frozen, int8, kernels, loading
from keepsight.backbones.backbone import Backbone
from keepsight.commands import cli
from keepsight.errors import KeepsightError
from keepsight.inference import onnx_graph, onnx_int8
from keepsight.params import chain, validate


def pixels(count=5):
    shape = (count, 3, tiny.SIZE, tiny.SIZE)
    return torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def test_fixed_weights_give_the_plain_features_and_gradients_in_float32(clip):
    plain, fixed = Backbone(clip), Backbone(clip)
    fixed.fix_weights()
    x = plain.normalised(pixels()).requires_grad_()

    def outcome(backbone):
        features = backbone.model.encode_image(x)
        return features, *torch.autograd.grad(features[:, 0].sum(), x), backbone.encode_prompts(["a cat", "an old eel"])

    with mock.patch("open_clip.layers.QuickGELU.forward", side_effect=AssertionError("the plain layer ran")):
        found = outcome(fixed)
    torch.testing.assert_close(found, outcome(plain), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "change",
    [
        lambda block: block.mlp.c_fc.register_forward_hook(lambda _, given, output: 3 * output),
        lambda block: block.mlp.c_proj.weight.mul_(3),
        lambda block: block.attn.in_proj_weight.mul_(3),
        lambda block: setattr(block.mlp, "gelu", torch.nn.Tanh()),
    ],
)
@pytest.mark.parametrize("on_a_copy", [False, True])
def test_a_layer_that_is_changed_after_fixing_shows_the_change(clip, change, on_a_copy):
    plain, fixed = Backbone(clip), Backbone(clip)
    fixed.fix_weights()
    before = fixed.model.visual(x := plain.normalised(pixels()))
    towers = [copy.deepcopy(fixed.model.visual) if on_a_copy else fixed.model.visual, plain.model.visual]
    for tower in towers:
        change(tower.transformer.resblocks[0])
    torch.testing.assert_close(towers[0](x), towers[1](x), atol=1e-4, rtol=1e-4)
    assert not torch.allclose(towers[0](x), before, atol=1e-3)


@pytest.mark.parametrize("broken", [mock.Mock(side_effect=AttributeError), lambda *_: lambda x, _: x[:, :4] + 9])
def test_a_private_call_that_torch_has_changed_is_not_used(broken):
    with mock.patch.object(kernels, "_packed", broken):
        assert not kernels.can_pack.__wrapped__(torch.float32)


def test_int8_survives_a_huge_channel_and_gives_the_same_without_an_integer_kernel():
    torch.manual_seed(0)
    x, weight, bias = torch.randn(7, 72), torch.randn(16, 72), torch.randn(16)
    x[:, 3] *= 100
    weight[:, 3] /= 100
    exact, found = linear(x, weight, bias), int8.Int8Matrix(lambda: (weight, bias), torch.float32)(x)
    assert (found - exact).norm() < 0.1 * exact.norm()
    with mock.patch.object(int8, "_packed", int8._emulated):
        torch.testing.assert_close(int8.Int8Matrix(lambda: (weight, bias), torch.float32)(x), found)


@pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="only x86 has the integer kernel")
@pytest.mark.parametrize(("largest_sum", "expected"), [(2**31, 127), (2**15, 63), (2**10, None)])
def test_the_weights_get_as_many_bits_as_the_kernel_adds_up_exactly(largest_sum, expected):
    def saturating(whole, steps):
        def multiply(levels):
            pairs = ((levels[:, None].float() + 128) * whole).unflatten(-1, (-1, 2)).sum(-1)
            return pairs.clamp(max=largest_sum - 1).sum(-1) - 128 * whole.sum(1)

        return multiply

    with mock.patch.object(int8, "_packed", saturating):
        assert int8.largest_weight.__wrapped__() == expected


@pytest.mark.slow
@pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="only x86 has the integer kernel")
def test_onednn_without_vnni_gets_seven_bits():
    script = "from keepsight.backbones import int8; print(int8.largest_weight())"
    limited = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert subprocess.check_output([sys.executable, "-c", script], env=limited, text=True).strip() == "63"


def test_an_int8_gradient_is_close_however_small_its_rows_are():
    torch.manual_seed(0)
    x, weight = torch.randn(4, 72, requires_grad=True), torch.randn(40, 72)
    signal = torch.randn(4, 40) * torch.tensor([1, 1e-6, 1e-15, 0])[:, None]
    (found,) = torch.autograd.grad(int8.Int8Matrix(lambda: (weight, None), torch.float32)(x), x, signal)
    exact = signal @ weight
    assert ((found - exact).abs().amax(1) <= 0.03 * exact.abs().amax(1)).all()


@pytest.mark.parametrize("offset", [0, 200, -200])
def test_coarse_attention_is_right_for_scores_whose_exponentials_leave_the_range(offset):
    q, k, v = torch.randn(3, 2, 5, 2, 8, generator=torch.Generator().manual_seed(0))
    q[1, :, 0], k[1, :, 0, 0] = 0, 1
    q[1, :, 0, 0] = offset  # every score of one image's first head
    with mock.patch.object(attention, "has_bfloat16", return_value=True):
        found = attention.attended(q, k, v, None, coarse=True)
    torch.testing.assert_close(found, attention.attended(q, k, v, None), atol=0.06, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_norm_for_a_card_keeps_its_inputs_precision(dtype):
    torch.manual_seed(0)
    layer, x = torch.nn.LayerNorm(16).requires_grad_(False), (3 * torch.randn(5, 16) + 1).to(dtype)
    layer.weight.normal_(1, 0.2)
    layer.bias.normal_()
    found = frozen._norm(layer)(x)
    assert found.dtype == dtype
    torch.testing.assert_close(found.float(), layer(x.float()), atol=0.03 if dtype == torch.bfloat16 else 0, rtol=0)


def test_patches_are_cut_as_the_convolution_cuts_them():
    torch.manual_seed(0)
    layer, x = torch.nn.Conv2d(3, 8, (4, 6), (4, 6)).requires_grad_(False), torch.randn(2, 3, 14, 19)
    exact = layer(x)
    with mock.patch.object(frozen, "has_bfloat16", return_value=False):
        frozen.accelerate(layer, "int8")
    with mock.patch.object(torch.nn.Conv2d, "forward", side_effect=AssertionError("the plain layer ran")):
        torch.testing.assert_close(layer(x), exact)


def test_int8_features_are_close_to_float32_and_depend_on_no_other_image(either):
    exact, rounded = (Backbone(either, precision=one).encode_frozen(pixels())[0] for one in ("float32", "int8"))
    assert 1e-4 < (rounded - exact).norm() / exact.norm() < 0.05
    alone = Backbone(either, precision="int8").encode_frozen(pixels()[:1])[0]
    assert (alone - rounded[:1]).norm() < 0.2 * (alone - exact[:1]).norm()


def test_int8_serves_a_frozen_method_and_refuses_one_that_trains_the_towers_own_weights(encoded, tmp_path):
    workspace = encoded.copy(tmp_path / "gda", method="gda", precision="int8").call("features")
    found, exact = (Features.load(one.layout.features(one.params.downstream)).images for one in (workspace, encoded))
    assert not np.array_equal(found, exact)
    workspace.plan().train().call("evaluate")
    with pytest.raises(KeepsightError, match="finetune trains the image tower's own weights, which `precision: int8`"):
        encoded.copy(tmp_path / "tuned", method="finetune", precision="int8").plan().train()
    with pytest.raises(KeepsightError, match="no model that writes text"):
        validate({"downstream": "a", "tasks": chain(1), "scenario": "generation", "precision": "int8"})


@pytest.mark.parametrize("method", ["moe-adapters", "coop", "dualprompt", "lora"])
def test_adapters_and_prompts_learn_in_int8_what_they_learn_in_float32(encoded, tmp_path, method):
    curves = []
    for precision in ("float32", "int8"):
        workspace = encoded.copy(tmp_path / precision, method=method, precision=precision).plan().train(1)
        curves.append(np.concatenate([*Checkpoint.load(workspace.layout.checkpoint(1)).training["losses"].values()]))
    assert not np.array_equal(*curves)
    np.testing.assert_allclose(*curves, rtol=0.1, atol=0.02)


def test_both_towers_pass_gradients_in_int8(clip):
    def gradients(precision):
        backbone = Backbone(clip, precision=precision)
        shifts = [
            torch.zeros(tower.blocks[0].width, requires_grad=True) for tower in (backbone.vision, backbone.language)
        ]
        for tower, shift in zip((backbone.vision, backbone.language), shifts, strict=True):
            tower.blocks[0].add_parallel(lambda h, shift=shift: shift.expand_as(h))
        scores = backbone.encode_pixels(pixels()) @ backbone.encode_prompts(["a cat", "an old eel"]).T
        return torch.autograd.grad(scores[:, 0].sum(), shifts)

    for exact, rounded in zip(gradients("float32"), gradients("int8"), strict=True):
        assert 1e-4 < (rounded - exact).norm() / exact.norm() < 0.1


@torch.no_grad()
def test_an_int8_graph_multiplies_whole_numbers_and_follows_the_tower(clip, tmp_path):
    import onnxruntime

    backbone = Backbone(clip)
    backbone.fix_weights()
    tower, x = backbone.vision.module, backbone.normalised(pixels())
    exact = tower(x).numpy()
    onnx_int8.quantise(tower)
    tower(x)
    onnx_graph._trace(tower, x[:2], "tiny", path := tmp_path / "model.onnx")
    assert [node.op_type for node in onnx.load(path).graph.node].count("MatMulInteger") == 4 * len(
        backbone.vision.blocks
    )
    (found,) = onnxruntime.InferenceSession(path).run(None, {"prepared_images": x.numpy()})
    assert np.linalg.norm(found - exact) < 0.05 * np.linalg.norm(exact)


def test_crop_pct_resizes_as_timm_does(clip):
    model = Backbone(clip).model
    model.visual.preprocess_cfg = {**model.visual.preprocess_cfg, "crop_pct": 0.875}
    photo = Image.fromarray(np.random.RandomState(0).randint(256, size=(61, 90, 3), dtype=np.uint8))
    theirs = timm.data.create_transform(tiny.SIZE, interpolation="bicubic", crop_pct=0.875, normalize=False)(photo)
    np.testing.assert_array_equal(loading.resizing(model, whole_images=False)(photo), theirs.permute(1, 2, 0))


def test_a_line_break_parts_the_classes_of_predict(tmp_path):
    with mock.patch("keepsight.inference.model.of_export") as load:
        given = 'cat\r\ndog, "eel, old"\rfox\n'
        cli.app(["predict", "a.png", "--model", str(tmp_path), "--classes", given], standalone_mode=False)
    assert load().predict.call_args.args[1] == ["cat", "dog", "eel, old", "fox"]
