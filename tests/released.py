"""Tiny exports of every method, as a release wrote them, with the answers that it gave.

To pin a release, run in that release's checkout:

    PYTHONPATH=src:. python tests/released.py tests/releases/VERSION.tar.xz

Never write an archive again to make a test pass: it stands for what users have on their disks.
"""

import json
import sys
import tempfile
from pathlib import Path

import safetensors.torch
import torch

import keepsight
import tiny
from archives import pack, unpack
from keepsight.artifacts.images import Blob
from keepsight.backbones.fetch import save_backbone
from keepsight.backbones.names import Source
from keepsight.commands.export import export
from keepsight.learning.own_code import OwnCode
from keepsight.params import chain
from projects import documented_method
from workspace import REPOSITORY, Workspace, methods_of

NAMES = ["bee", "ship", "ant", "oak"]  # two that were learned, and two that were not
# A user's method that imports the four aliases, and needs each of them to load or to learn.
WITH_ALIASES = {
    "src/jittered.py": """from dataclasses import dataclass

import gin
import torch

from keepsight.data.views import ViewRequest
from keepsight.learning.method import cosines
from keepsight.methods.heads import FrozenHeadMethod
from keepsight.methods.tuning import SequentialTuning
from keepsight.scaling.splitting import drawn


class Unused(SequentialTuning):
    pass


@gin.configurable
@dataclass(kw_only=True, eq=False)
class Jittered(FrozenHeadMethod):
    def views(self):
        return ViewRequest([])

    def attach(self, backbone):
        super().attach(backbone)
        self.learned.register_buffer("means", torch.empty(0, backbone.info.embed_dim))

    def learn(self, task, trainer):
        means = torch.stack([rows.mean(0) for rows in task.by_class(task.images.frozen)])
        self.learned.means = torch.cat([self.learned.means, means + 0.01 * drawn(torch.randn_like, means)])

    def head_scores(self, images):
        return cosines(images.frozen, self.learned.means)
""",
    "gin/jittered.gin": "import jittered\n\nMETHOD = @Jittered\n",
}


def answers(export, photos):
    """What `predict` says about each photo, and the numbers behind that."""
    model, files = keepsight.load(export), sorted(photos.iterdir())
    method, blobs = model._method, [Blob(file) for file in files]

    def said(**asked):
        return [{key: one[key] for key in one.keys() - {"path", "novelty"}} for one in model.predict(files, **asked)]

    with torch.no_grad():
        if hasattr(method, "respond"):
            from keepsight.backbones.generative.responding import Item

            tokens = method.tokens([Item(blob, None, "what") for blob in blobs])
            return {"said": [said(), said(question="what")], "numbers": [tokens.mean(1).tolist()]}
        images, score = model._images(blobs), getattr(method, "presence", method.score)
        numbers = [score(images, model._asked(names)).tolist() for names in (None, NAMES)]
    return {"said": [said(), said(classes=NAMES)], "numbers": numbers}


def predictions(export, photos):
    """What a model with one label an image says through its public interface alone."""
    model = keepsight.load(export, trust_code=True)
    rows = model.predict(photos, top=3, reject=True) + model.predict(photos, classes=NAMES, top=3)
    for row in rows:
        del row["path"]
        row.pop("novelty", None)  # answers up to 0.4.0 had none
    return rows


def save_compressible_clip(folder):
    """Its vocabulary has rows that repeat."""
    clip = tiny.save_clip(folder)
    weights = safetensors.torch.load_file(clip / "open_clip_model.safetensors")
    words = weights["token_embedding.weight"]
    weights["token_embedding.weight"] = words[torch.arange(len(words)) % 251] * words.any(1, keepdim=True)
    safetensors.torch.save_file(weights, clip / "open_clip_model.safetensors")
    return clip


def write_photos(folder):
    return tiny.write(folder, {f"{name}.png": tiny.encoded(tiny.picture(name, 99)) for name in tiny.CLASSES})


def _workspaces(scratch):
    clip = save_compressible_clip(scratch / "tiny-clip")
    save_backbone("tiny-clip", Source("open_clip", f"local-dir:{clip}"), clip := scratch / "clip")
    four = {"upstream": {}, "tasks": chain(2)}
    yield "single", Workspace.create(scratch / "single", clip, tiny.CLASSES[:4], **four)
    scenes = tiny.scenes(tiny.CLASSES[:4])
    yield "multi", Workspace.create(scratch / "multi", clip, scenes, **four, scenario="multi_label", method="declip")
    for name, save in {"blip2": tiny.save_blip2, "smolvlm": tiny.save_smolvlm}.items():
        decoding = {"caption_tokens": [1, 4], "answer_tokens": [1, 1], "beams": 1}
        source = Source("transformers", str(save(scratch / f"{name}-source")), decoding=decoding)
        save_backbone(name, source, folder := scratch / f"{name}-saved")
        texts, more = tiny.texts(name == "blip2"), {"scenario": "generation", "backbone_name": "smolvlm-256m"}
        yield name, Workspace.create(scratch / name, folder, texts, {}, **more)


def _record(scratch, out):
    photos = write_photos(out / "photos")
    recorded = {}
    for kind, source in _workspaces(scratch):
        for method in methods_of(source.params.scenario):
            name = f"{kind}-{method}"
            narrow = ["feed_forward_rank = 4"] if source.params.scenario == "generation" else []
            workspace = source.copy(scratch / name, method=method, bindings=narrow * (method != "zero-shot"))
            workspace.plan().train().summarise(with_report=True)
            export(workspace.layout, out / name)
            recorded[name] = answers(out / name, photos)
    (out / "answers.json").write_text(json.dumps(recorded))


def _record_special(scratch, out):
    """Exports with another backbone, another precision, an ONNX graph, or code of their own."""
    clip, stitched = scratch / "clip", unpack("stitched-backbone", scratch / "stitched")
    tutorial = documented_method((REPOSITORY / "docs/new-method.md").read_text(encoding="utf-8"))
    special = {
        "stitched-keepsight": (stitched, {}, {"method": "keepsight"}),
        "stitched-lora": (stitched, {}, {"method": "lora"}),
        "int8-keepsight": (clip, {}, {"method": "keepsight", "precision": "int8"}),
        "onnx-keepsight": (clip, {}, {"method": "keepsight"}),
        "own-aliases": (clip, WITH_ALIASES, {"method": "jittered"}),
        "own-tutorial": (clip, tutorial, {"method": "nearest-neighbour"}),
    }
    recorded = {"single-keepsight": predictions(out / "single-keepsight", out / "photos")}
    for name, (backbone, own_files, values) in special.items():
        workspace = Workspace.create(scratch / name, backbone, tiny.CLASSES[:4], {}, tasks=chain(2), **values)
        tiny.write(workspace.layout.root, own_files)
        with OwnCode(workspace.layout.root / "src").active():
            workspace.plan().train().summarise(with_report=True)
        export(workspace.layout, out / name, int8=name.startswith("onnx"))
        recorded[name] = predictions(out / name, out / "photos")
    (out / "predictions.json").write_text(json.dumps(recorded))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        _record(Path(folder), Path(folder) / "out")
        _record_special(Path(folder), Path(folder) / "out")
        pack(Path(folder) / "out", sys.argv[1])
