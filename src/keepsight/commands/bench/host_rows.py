"""The measurements in which no tower runs: starting up, DVC's cost, and how fast images are decoded."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from keepsight.artifacts.shards import Shards
from keepsight.commands.bench.timing import Row, command, timed
from keepsight.commands.bench.workload import Workload
from keepsight.distributed.parallel import cores


def help_seconds(load: Workload) -> Row:
    times = [command(load.layout.root, "keepsight", "--help") for _ in range(5)]
    return Row(float(np.median(times)), "`keepsight --help`; the median of 5", {})


def repro_seconds_per_task(load: Workload) -> Row:
    most = max(load.sizes.tasks, 2)
    data, times = load.dataset("reproduced", 2 * most, 2, 2 * most), []
    for tasks in (1, most):
        _, layout = load.whole_run("gda", data, tasks, until="plan")
        times.append(command(layout.root, "dvc", "repro"))
    details = {"one_task_seconds": times[0], "seconds": times[1], "stages": load.stage_seconds(layout)}
    return Row((times[1] - times[0]) / (most - 1), f"`dvc repro` of gda: {most} tasks less 1, images encoded", details)


def host_images_per_second(load: Workload) -> Row:
    """What a GPU could be fed: it gets these uint8 batches, and does the rest itself."""
    data, backbone = load.dataset("fed", 2, 0, load.sizes.scored), load.backbone()
    images = Shards(load.layout.shards(data.name)).blobs("test", np.arange(len(data.test)))
    with ThreadPoolExecutor(cores()) as backbone.decoders:  # as beside a GPU
        seconds = min(timed(partial(backbone.pixels, images))[0] for _ in range(4))
    width, height = load.sizes.photo
    return Row(len(images) / seconds, f"JPEG files of {width} x {height} px, from shards, on {cores()} cores", {})
