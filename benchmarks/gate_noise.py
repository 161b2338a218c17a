"""The last accuracy of a finished MoE-Adapters run, with the gate noise that its authors' code leaves on in evaluation.

    python -m benchmarks.gate_noise PROJECT

Their code also encodes the prompts again for each batch, so each class's text gets new gates every time.
"""

import sys
from functools import partial
from pathlib import Path

import torch

from keepsight import params
from keepsight.artifacts.layout import Layout
from keepsight.learning.core import Core
from keepsight.methods.parts.experts import NoisyTopK
from keepsight.pipeline.backbone import backbone_of
from keepsight.scenarios.parts.reading import Reader

BATCH = 64


@torch.no_grad()
def main(layout: Layout) -> None:
    chosen = params.load(layout.params)
    files = layout.run_files(chosen.task_count)
    method = Core.load(files.model, partial(backbone_of, layout, chosen)).method
    reader = Reader(files.datasets, "scored", method.backbone)
    test, classes = reader.images(files.plan.tasks), reader.reference(files.plan.tasks, method.prompt_template)
    for module in method.learned.modules():
        if isinstance(module, NoisyTopK):
            module.train()
    torch.manual_seed(0)
    images, right = method.as_tested(test.images), 0
    for rows in torch.arange(len(images)).split(BATCH):
        right += int((method.score(images[rows], classes).argmax(1).numpy() == test.labels[rows]).sum())
    print(f"{100 * right / len(images):.2f}")


if __name__ == "__main__":
    main(Layout(Path(sys.argv[1])))
