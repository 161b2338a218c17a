"""A backbone with two image towers: its features, the methods on them, its exports and its catalogue entries."""

import shutil

import numpy as np
import onnxruntime
import pytest
import timm
import torch
import yaml
from torch.nn.functional import interpolate

import keepsight
import tiny
from keepsight import Classifier, KeepsightError, Tagger
from keepsight.artifacts.backbone_info import BackboneInfo
from keepsight.artifacts.images import MemoryBlob
from keepsight.backbones.backbone import Backbone
from keepsight.backbones.fetch import save_backbone
from keepsight.backbones.names import resolve
from keepsight.commands.export import export
from keepsight.commands.project.backbone_costs import image_seconds, size_of
from keepsight.params import chain
from workspace import REPOSITORY, Workspace

X, Y = [tiny.picture(name, n) for name in tiny.CLASSES for n in range(4)], np.repeat(tiny.CLASSES, 4)
ASKED = [tiny.picture(name, 9) for name in (*tiny.CLASSES, "ship", "jet")]
WIDTH = 24


@pytest.fixture(scope="module")
def home(tmp_path_factory, clip_source):
    """A project whose catalogue pairs the tiny CLIP with either of two ViTs. Their patches do not fit its images."""
    root, entries = (
        tmp_path_factory.mktemp("pairs"),
        {"alone": {"kind": "open_clip", "model": f"local-dir:{clip_source}"}},
    )
    shutil.copytree(REPOSITORY / "gin", root / "gin")
    for seed, name in enumerate(("pair", "other-pair")):
        torch.manual_seed(seed)
        sizes = {"img_size": 42, "patch_size": 7, "embed_dim": WIDTH, "depth": 1, "num_heads": 2}
        vit = timm.create_model("vit_tiny_patch16_224", num_classes=0, **sizes)
        timm.models._hub.save_for_hf(vit, root / name, model_args=sizes, safe_serialization=True)
        entries[name] = entries["alone"] | {"second": {"kind": "timm", "model": f"local-dir:{root / name}"}}
    (root / "pipeline").mkdir()
    (root / "pipeline/backbones.yaml").write_text(yaml.safe_dump(entries))
    return root


@pytest.fixture(scope="module")
def pair(home):
    save_backbone("pair", resolve("pair", home / "pipeline/backbones.yaml"), home / "saved")
    return home / "saved"


def test_the_second_towers_rows_follow_the_first_ones_unchanged_features(pair, clip, home):
    both, alone = Backbone(pair), Backbone(clip)
    pixels = both.pixels([MemoryBlob(content=tiny.encoded(image)) for image in ASKED])
    (outputs, inner), (own_outputs, own_inner) = both.encode_frozen(pixels), alone.encode_frozen(pixels)
    assert torch.equal(outputs, own_outputs)
    assert torch.equal(inner[:, :-3], own_inner)
    vit = timm.create_model(f"local-dir:{home / 'pair'}", pretrained=True).eval()
    vit.set_input_size((35, 35))
    tokens = vit.forward_features(interpolate((pixels / 255 - 0.5) / 0.5, (35, 35), mode="bilinear"))
    patches = tokens[:, 1:]
    expected = torch.stack([tokens[:, 0], patches.amax(1) - patches.amin(1), patches.std(1, correction=0)], dim=1)
    torch.testing.assert_close(inner[:, -3:, :WIDTH], expected, atol=5e-3, rtol=0)
    assert BackboneInfo.load(pair).weights != BackboneInfo.load(clip).weights


@pytest.mark.parametrize(
    "method", ["keepsight", "keepsight-v1", "linear-probe", "prototype", "gda", "rail", "proker", "ranpac"]
)
def test_every_head_uses_the_second_tower_and_is_saved_with_it(home, tmp_path, method):
    bindings = {"proker": ["view_count = 1"], "ranpac": ["width = 200"], "keepsight-v1": ["shrinkage = 1e3"]}.get(
        method, []
    )
    ours, other = (
        Classifier(name, method, precision="float32", tuning="small", bindings=bindings, project=home).fit(X, Y)
        for name in ("pair", "other-pair")
    )
    found = ours.predict_proba(ASKED)
    assert np.abs(np.log(found + 1e-300) - np.log(other.predict_proba(ASKED) + 1e-300)).max() > 0.01
    ours.save(tmp_path / "model")
    np.testing.assert_allclose(Classifier.load(tmp_path / "model").predict_proba(ASKED), found, atol=1e-4)


def test_a_tagger_uses_it_too(home):
    tags = [[name] for name in Y]
    ours, other = (Tagger(name, precision="float32", project=home).fit(X, tags) for name in ("pair", "other-pair"))
    assert np.abs(ours.predict_proba(ASKED) - other.predict_proba(ASKED)).max() > 1e-4


def test_unseen_names_are_scored_as_by_clip_alone(home, tmp_path):
    answers = []
    for name in ("pair", "alone"):
        Classifier(name, precision="float32", project=home).fit(X, Y).save(tmp_path / name)
        answers.append(keepsight.load(tmp_path / name).predict(ASKED, ["ship", "car", "jet"], top=3))
    assert answers[0] == answers[1]


def test_the_probe_is_scikit_learns_and_can_take_either_tower(home):
    from sklearn.linear_model import LogisticRegression

    def probe(name, towers):
        bindings = {"towers": towers, "searched_cs": []}
        return Classifier(name, "linear-probe", precision="float32", bindings=bindings, project=home).fit(X, Y)

    first = probe("pair", "first")
    train, asked = first.transform(X), first.transform(ASKED)
    centre, spread = train.mean(0), train.std(0).mean()
    expected = LogisticRegression().fit((train - centre) / spread, Y).predict_proba((asked - centre) / spread)
    np.testing.assert_allclose(first.predict_proba(ASKED), expected, atol=5e-3)
    assert np.abs(probe("pair", "second").predict_proba(ASKED) - expected).max() > 0.05
    with pytest.raises(KeepsightError, match="has no second tower"):
        probe("alone", "second")


@pytest.mark.parametrize("int8", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_one_graph_holds_both_towers_and_rejects_as_the_model_does(pair, tmp_path, int8):
    workspace = Workspace.create(tmp_path / "w", pair, upstream={}, method="keepsight", tasks=chain(1))
    workspace.plan().train().summarise(with_report=True)
    export(workspace.layout, tmp_path / "model", onnx=True, int8=int8)
    session = onnxruntime.InferenceSession(tmp_path / "model/model.onnx")
    pixels = np.stack([np.asarray(Backbone(pair).fitting(image)) for image in ASKED])
    probabilities, novelty = session.run(["probabilities", "novelty"], {"prepared_images": pixels})
    rows = keepsight.load(tmp_path / "model").predict(ASKED, top=1)
    tolerance = 0.15 if int8 else 0.03  # a novelty moves in steps of 1/37
    np.testing.assert_allclose(probabilities.max(1), [row["top"][0]["probability"] for row in rows], atol=tolerance)
    np.testing.assert_allclose(novelty, [row["novelty"] for row in rows], atol=tolerance)
    assert novelty[-2:].min() > 0.95 > np.median(novelty[:6])


def test_the_presets_pair_is_forecast_to_cost_less_than_the_larger_clip():
    catalogue = REPOSITORY / "pipeline/backbones.yaml"
    sizes = [size_of(resolve(name, catalogue)) for name in ("clip-vit-b32", "clip-vit-b32-dinov2-s", "clip-vit-b16")]
    small, pair, large = (image_seconds(size, 224, "float32") for size in sizes)
    assert 2 * small < pair < large


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ("dinov2-s", "must hold `key: value` pairs"),
        ({"kind": "timm", "modle": "x"}, "modle"),
        ({"kind": "open_clip", "model": "ViT-B-16", "weights": "openai"}, "one ViT of `kind: timm`"),
    ],
)
def test_a_wrong_second_tower_is_named(tmp_path, second, words):
    entry = {"kind": "open_clip", "model": "ViT-B-32", "weights": "openai", "second": second}
    (tmp_path / "backbones.yaml").write_text(yaml.safe_dump({"mine": entry}))
    with pytest.raises(KeepsightError, match=words):
        resolve("mine", tmp_path / "backbones.yaml")
