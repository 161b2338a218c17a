"""Remove the outputs of stages that the params no longer have.

Some stages depend on a whole folder of other stages' outputs. A leftover there would enter their
hash, and they would run again in every other clone. DVC's cache keeps what is removed.
"""

import shutil

from keepsight.artifacts.layout import Layout
from keepsight.params import Params


def prune(layout: Layout, params: Params) -> None:
    tasks = range(1, len(params.tasks) + 1)
    for wanted in (
        [layout.shards(name) for name in params.datasets],
        [layout.zero_shot(name) for name in params.datasets],
        [layout.features(name) for name in params.learned],
        [layout.views(name) for name in params.learned],
        [layout.checkpoint(task) for task in (0, *tasks)],
        [layout.evaluation(task) for task in tasks],
    ):
        for output in wanted[0].parent.glob("*"):
            if output.is_dir() and output not in wanted:
                shutil.rmtree(output)
    for output in set(layout.repeats("").parent.glob("*.json")) - set(map(layout.repeats, params.appended)):
        output.unlink()
