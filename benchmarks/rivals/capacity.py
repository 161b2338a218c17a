"""The size and the learning time of `keepsight` at 1,000 classes of 1,000 images, on made-up features.

python -m benchmarks.rivals.capacity
"""

import resource
import time
from types import SimpleNamespace

import torch
from torch.nn.functional import normalize

from keepsight.learning import configuration
from keepsight.learning.core import teach
from keepsight.learning.inputs import Classes, Images, Task
from keepsight.pipeline.release import HOME

CLASSES, IMAGES, TASKS = 1000, 1000, 4
DIM, TAPS, WIDTH = 512, 4, 768  # those of a ViT-B


@torch.no_grad()
def main() -> None:
    torch.manual_seed(0)
    texts, means, noise = torch.randn(CLASSES, DIM), torch.randn(CLASSES, TAPS, WIDTH), torch.randn(997, TAPS, WIDTH)
    classes = Classes(tuple(map(str, range(CLASSES))), ((),) * CLASSES, normalize(texts))
    method = configuration.build(configuration.resolve(HOME / "gin", "keepsight"))
    method.attach(SimpleNamespace(info=SimpleNamespace(has_text=True, logit_scale=100.0, second_width=0), passes={}))

    def inner(numbers: list[int]) -> torch.Tensor:
        return means[torch.tensor(numbers) // IMAGES] + noise[torch.tensor(numbers) % len(noise)]

    for labels in torch.arange(CLASSES).chunk(TASKS):
        numbers = torch.arange(labels[0] * IMAGES, (labels[-1] + 1) * IMAGES)
        images = Images(numbers.tolist(), texts[numbers // IMAGES] + torch.randn(len(numbers), DIM), inner)
        seen, started = classes[: int(labels[-1]) + 1], time.perf_counter()
        teach(method, Task(images, numbers // IMAGES, seen, len(method.known), None, None), seen.names, "")
        seconds = time.perf_counter() - started
        size = sum(one.nbytes for one in method.state().values())
        print(
            f"{len(seen)} classes: {len(method.coefficients)} rows, {size / 1e6:.0f} MB, {seconds:.0f} s for the task"
        )
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB")


if __name__ == "__main__":
    main()
