"""Train variants of methods on a project's cached features, and print a Markdown table.

    dvc repro plan
    python -m benchmarks.ablate dfa-moe 'dfa-moe; feature_queue = False' ...

A variant is a method and its bindings, with semicolons between. It runs the pipeline's own stages in one
process and scores only after the last task, so it gives no forgetting or SCR, and changes no result.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from stages import check, evaluate, method, plan, train, views  # isort: skip  (first: it puts src/ on the path)
from keepsight.layout import Layout
from keepsight.metrics.accuracy import accuracy
from keepsight.params import Params, load
from keepsight.scenarios.predictions import Evaluation

SHARED = ("data", "gin", "pipeline", "work/backbone", "work/shards", "work/zero_shot", "work/features")


def measure(scratch: Layout, params: Params) -> str:
    request = scratch.view_request.read_bytes() if scratch.view_request.exists() else None
    check.check(scratch, params)
    method.method(scratch, params)
    if scratch.view_request.read_bytes() != request:
        for dataset in params.learned:
            views.views(scratch, params, dataset)
    plan.plan(scratch, params)
    started = time.perf_counter()
    for link in params.tasks:
        train.train(scratch, params, str(link.id))
        shutil.rmtree(scratch.checkpoint(link.after))
    seconds = time.perf_counter() - started
    evaluate.evaluate(scratch, params, str(len(params.tasks)))
    last = Evaluation.load(scratch.evaluation(len(params.tasks)))
    changes = [accuracy(one.method, one.labels) - accuracy(one.frozen, one.labels) for one in last.upstream.values()]
    change = f"{np.mean(changes):+.1f}" if changes else "n/a"
    return f"{accuracy(last.downstream.method, last.downstream.labels):.1f} | {change} | {seconds:.0f}"


def main(variants: list[str]) -> None:
    params = load(Path("params.yaml"))
    print("| Variant | Last accuracy | Last zero-shot change | Training, s |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Layout(Path(folder))
        scratch.work.mkdir()
        for name in SHARED:
            (scratch.root / name).symlink_to(Path(name).resolve())
        for variant in variants:
            name, *bindings = (part.strip() for part in variant.split(";"))
            chosen = params.model_copy(update={"method": name, "bindings": bindings})
            print(f"| `{variant}` | {measure(scratch, chosen)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
