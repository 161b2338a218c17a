"""Tiny exports of every method, as a release wrote them, with the answers that it gave.

To pin a release, run in that release's checkout:

    PYTHONPATH=src:. python tests/released.py tests/releases/VERSION.tar.xz

Never write an archive again to make a test pass: it stands for what users have on their disks.
"""

import json
import sys
import tarfile
import tempfile
from pathlib import Path

import safetensors.torch
import torch

import keepsight
import tiny
from keepsight.artifacts.images import Blob
from keepsight.backbones.fetch import save_backbone
from keepsight.backbones.names import Source
from keepsight.commands.export import export
from keepsight.inference.model import _Unencoded
from keepsight.params import chain
from workspace import Workspace, methods_of

NAMES = ["bee", "ship", "ant", "oak"]  # two that were learned, and two that were not


def answers(export, photos):
    """What `predict` says about each photo, and the numbers behind that."""
    model, files = keepsight.load(export), sorted(photos.iterdir())
    method, blobs = model._method, [Blob(file) for file in files]

    def said(**asked):
        return [{key: one[key] for key in one.keys() - {"path"}} for one in model.predict(files, **asked)]

    with torch.no_grad():
        if hasattr(method, "respond"):
            from keepsight.backbones.generative.responding import Item

            tokens = method.tokens([Item(blob, None, "what") for blob in blobs])
            return {"said": [said(), said(question="what")], "numbers": [tokens.mean(1).tolist()]}
        images, score = _Unencoded(blobs, model._untouched), getattr(method, "presence", method.score)
        numbers = [score(images, model._asked(names)).tolist() for names in (None, NAMES)]
    return {"said": [said(), said(classes=NAMES)], "numbers": numbers}


def _workspaces(scratch):
    clip = tiny.save_clip(scratch / "tiny-clip")
    weights = safetensors.torch.load_file(clip / "open_clip_model.safetensors")
    # Rows that repeat, so that the vocabulary compresses well.
    words = weights["token_embedding.weight"]
    weights["token_embedding.weight"] = words[torch.arange(len(words)) % 251] * words.any(1, keepdim=True)
    safetensors.torch.save_file(weights, clip / "open_clip_model.safetensors")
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
    photos = tiny.write(out / "photos", {f"{name}.png": tiny.encoded(tiny.picture(name, 99)) for name in tiny.CLASSES})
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


def _anonymous(member):
    return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, tarfile.open(sys.argv[1], "w:xz", preset=9) as archive:
        _record(Path(folder), Path(folder) / "out")
        archive.add(Path(folder) / "out", ".", filter=_anonymous)
