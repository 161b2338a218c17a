"""Whole runs of MoE-Adapters in Keepsight and in Mammoth, as JSON.

    python -m benchmarks.mammoth MAMMOTH_CLONE DATASET [IMAGES_A_CLASS]

DATASET has train/CLASS/ and test/CLASS/ folders. Both sides learn its first ten classes as five tasks, with CLIP
ViT-B/32. Mammoth runs in float32, which is its precision on a CPU, and Keepsight in float32 and in int8. The Python
that runs this needs Mammoth's packages.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors.torch import load_file

from keepsight.artifacts.backbone_info import WEIGHTS_FILE
from keepsight.artifacts.storage import read_json
from keepsight.commands.bench.moe_rows import SAME_WORK
from keepsight.commands.bench.workload import Dataset, Sizes, Workload
from keepsight.data.ingest import Choices, ingest
from keepsight.data.readers import detection

COMMON = "--dataset photos --backbone resnet18 --batch_size 64 --num_workers 0 --seed 0"


def subset(dataset: Path, out: Path, images: int) -> Path:
    for split in ("train", "test"):
        for folder in sorted((dataset / split).iterdir())[:10]:
            (out / split / folder.name).mkdir(parents=True)
            for file in sorted(folder.iterdir())[:images]:
                shutil.copy(file, out / split / folder.name)
    return out


def trimmed(clone: Path, out: Path) -> Path:
    """Mammoth imports all its datasets as it starts, and one of them loads a CLIP. That is not held against it."""
    shutil.copytree(clone, out, ignore=shutil.ignore_patterns(".git", "checkpoints"))
    for file in out.glob("datasets/*.py"):
        if file.stem not in ("__init__", "seq_cifar10", "seq_tinyimagenet"):
            file.unlink()
    return out


def in_mammoth(clone: Path, photos: Path, arguments: list[str | Path]) -> dict[str, float]:
    words = [Path(__file__).with_name("mammoth_side.py"), photos, *COMMON.split(), *arguments]
    started = time.perf_counter()
    done = subprocess.run([sys.executable, *words], cwd=clone, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    accuracy = re.findall(r"\[Class-IL\]: ([\d.]+)", done.stderr + done.stdout)[-1]
    return {"seconds": time.perf_counter() - started, "accuracy": float(accuracy)}


def measure(clone: Path, dataset: Path, images: int, root: Path) -> Iterator[dict[str, object]]:
    load, photos = Workload(root, Sizes(pretrained="clip-vit-b32"), "float32"), subset(dataset, root / "own", images)
    clone = trimmed(clone, root / "mammoth")
    state = load_file(load.layout.backbone / WEIGHTS_FILE)
    torch.save({name.removeprefix("text."): one for name, one in state.items()}, weights := root / "openai.pt")
    arguments = ["--model", "moe-adapters", "--clip_backbone", weights, "--eval_future", "0"]
    yield {"program": "Mammoth", "precision": "float32", **in_mammoth(clone, photos, arguments)}
    for precision in ("float32", "int8"):
        # Each run has a dataset of its own, so that the second finds no shards in DVC's cache.
        ingest(
            detection.read(photos, root), Choices(known_templates=["a photo of a {}."]), load.layout.data / precision
        )
        learned = Dataset(precision, [], [], [])
        seconds, layout = load.whole_run("moe-adapters", learned, 5, bindings=SAME_WORK, precision=precision)
        accuracy = read_json(layout.results / "summary.json")["last_accuracy"]
        figures = {"seconds": seconds, "accuracy": accuracy, "stages": load.stage_seconds(layout)}
        yield {"program": "Keepsight", "precision": precision, **figures}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        count = int(sys.argv[3]) if sys.argv[3:] else 20
        print(json.dumps(list(measure(*map(Path, sys.argv[1:3]), count, Path(scratch))), indent=1))
