"""Encoding and a step of DFA-MoE on a card, beside open_clip as it is and under `torch.compile`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from keepsight.artifacts.shards import Shards
from keepsight.backbones.blocks import vit_blocks
from keepsight.commands.bench.moe_rows import Stepping
from keepsight.commands.bench.plain import PlainClip
from keepsight.commands.bench.timing import difference, timed
from keepsight.commands.bench.workload import Workload
from keepsight.distributed.device import device
from keepsight.learning.trainer import Trainer

OURS, PLAIN, COMPILED = "Keepsight", "open_clip", "compiled"
_TURNS, _REPEATS = 3, 8


@dataclass(frozen=True)
class Race:
    work: str
    images_per_second: dict[str, float]  # by side
    first_call_seconds: dict[str, float]  # compiling is part of it

    @property
    def ratio(self) -> float:
        """To the faster of the other two."""
        rates = self.images_per_second
        return rates[OURS] / max(rates[PLAIN], rates[COMPILED])


@torch.no_grad()
def encoding(load: Workload) -> list[Race]:
    """The tower alone, and then with the reading of files. The other sides have their weights in our precision."""
    data, backbone = load.dataset("encoded", 2, 0, load.sizes.scored), load.backbone()
    blobs = Shards(load.layout.shards(data.name)).blobs("test", np.arange(len(data.test)))
    clips = {side: PlainClip(load.plain_name, load.precision, rounded=True) for side in (PLAIN, COMPILED)}
    for block in vit_blocks(clips[COMPILED].model.visual):  # all twelve share one program, which is quick to make
        block.compile(dynamic=False)
    size = min(backbone.batch_size, len(blobs))
    pixels, (inputs, _) = backbone.pixels(blobs[:size]).to(device()), next(clips[PLAIN].batches(data.test[:size], size))

    def repeated(encode: Callable[[Tensor], Tensor], batch: Tensor) -> Callable[[], Tensor]:
        return lambda: torch.cat([encode(batch) for _ in range(_REPEATS)])

    towers = {OURS: repeated(lambda batch: normalize(backbone.encode_frozen(batch)[0]), pixels)}
    towers |= {side: repeated(clip.images, inputs) for side, clip in clips.items()}

    def ours() -> Tensor:
        batches = backbone.over_images(backbone.encode_frozen, list(blobs) * _REPEATS, "encode images")
        return normalize(torch.cat([features for features, _ in batches]))

    files: dict[str, Callable[[], Tensor]] = {OURS: ours}
    for side, clip in clips.items():
        files[side] = lambda clip=clip: clip.features(data.test * _REPEATS, size)  # type: ignore[misc]

    def check(found: Tensor, theirs: Tensor) -> None:
        difference(found, theirs, load.precision, "image features")

    width, height = load.sizes.photo
    return [
        _race(f"Encoding batches of {size} that are on the card", _REPEATS * size, towers, check),
        _race(f"Encoding JPEG files of {width} x {height} px", _REPEATS * len(blobs), files, check),
    ]


def step(load: Workload) -> Race:
    """Each side gets one decoded batch in the machine's memory, in the form that its own loader gives."""
    work = Stepping(load, _REPEATS)
    work.gradients_apart()
    method = work.ours(load.precision)
    examples = _Decoded(*work.examples(method)[torch.arange(work.batch)])
    sides: dict[str, Callable[[], Any]] = {
        OURS: lambda: method.stage_b(work.task, examples, Trainer("bench", method.learned))
    }
    for side in (PLAIN, COMPILED):
        moe = work.theirs(load.precision, compiled=side == COMPILED)
        batches = [next(iter(moe.clip.loader(work.data.train, work.batch)))] * _REPEATS
        sides[side] = lambda moe=moe, batches=batches: moe.train(batches, work.data.classes, True)  # type: ignore[misc]
    title = f"A step of DFA-MoE's stage B at batch {work.batch}, with {len(work.data.classes)} classes"
    return _race(title, _REPEATS * work.batch, sides)


@dataclass(frozen=True)
class _Decoded:
    """Examples that are all in every batch, so that their order does not matter."""

    pixels: Tensor
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        return self.pixels, self.labels


def _race(
    work: str, images: int, sides: Mapping[str, Callable[[], Any]], check: Callable[[Any, Any], None] | None = None
) -> Race:
    """After a first call each, the sides take turns, and the median turn counts."""
    print(f"{work}.")
    firsts = {side: timed(call) for side, call in sides.items()}
    if check:
        for side in (PLAIN, COMPILED):
            check(firsts[OURS][1], firsts[side][1])
    turns = [{side: timed(call)[0] for side, call in sides.items()} for _ in range(_TURNS)]
    rates = {side: images / median(turn[side] for turn in turns) for side in sides}
    print(", ".join(f"{side}: {rate:,.0f} images/s" for side, rate in rates.items()))
    return Race(work, rates, {side: seconds for side, (seconds, _) in firsts.items()})
