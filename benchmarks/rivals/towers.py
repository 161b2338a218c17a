"""The time that each backbone takes to encode an image for the store, side by side.

python -m benchmarks.rivals.towers
"""

import statistics
import time

import torch

from benchmarks.rivals.samples import PAIR, WHOLE
from keepsight.home import HOME
from keepsight.inference.frozen_model import FrozenModel

IMAGES, ROUNDS = 32, 3


def main() -> None:
    pixels = torch.randint(256, (IMAGES, 3, 224, 224), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    for precision in ("bfloat16", "float32"):
        names = ("clip-vit-b16", PAIR, "clip-vit-b32")
        backbones = {
            name: FrozenModel.named(name, HOME / "pipeline/backbones.yaml", 224, precision, WHOLE)() for name in names
        }
        seconds: dict[str, list[float]] = {name: [] for name in names}
        for _ in range(ROUNDS + 1):
            for name, backbone in backbones.items():
                started = time.perf_counter()
                for batch in pixels.split(backbone.batch_size):
                    backbone.encode_frozen(batch)
                seconds[name].append(time.perf_counter() - started)
        for name, own in seconds.items():  # the first round warms up
            print(f"{precision:9}{name:23}{1000 * statistics.median(own[1:]) / IMAGES:6.1f} ms an image")


if __name__ == "__main__":
    main()
