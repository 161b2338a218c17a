"""Zero-shot scoring as a whole command, in Keepsight and by CLIP_benchmark's own functions, as JSON.

    python -m benchmarks.zero_shot [IMAGES]

Both sides score made-up JPEG files among 100 classes with 7 templates, on CLIP ViT-B/16, at each of their precisions.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from keepsight.commands.bench.frozen_rows import ZeroShot
from keepsight.commands.bench.timing import difference
from keepsight.commands.bench.workload import Sizes, Workload
from keepsight.distributed.device import native_precision


def measure(root: Path, images: int) -> Iterator[dict[str, object]]:
    load = Workload(root, Sizes(pretrained="clip-vit-b16", scored=images), "float32")
    work, answers = ZeroShot(load), {}
    for precision in ("float32", "int8"):
        # Each run has a dataset of its own, so that the second finds no shards in DVC's cache.
        shutil.copytree(load.layout.data / work.data.name, load.layout.data / precision)
        work.data = replace(work.data, name=precision)
        seconds, answers[precision], stages = work.ours(precision)
        yield {"program": "Keepsight", "precision": precision, "images": images, "seconds": seconds, "stages": stages}
    for precision in dict.fromkeys(("float32", native_precision())):
        seconds, theirs = work.theirs(precision)
        difference(answers["int8"], theirs, "int8", "zero-shot scores")
        difference(answers["float32"], theirs, precision, "zero-shot scores")
        yield {"program": "CLIP_benchmark", "precision": precision, "images": images, "seconds": seconds}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
        rows = list(measure(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 100))
    print(json.dumps(rows, indent=1))
