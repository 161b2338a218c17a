"""Train variants of methods on a project's cached features, and print a Markdown table.

    dvc repro plan
    python -m benchmarks.ablate dfa-moe 'dfa-moe; feature_queue = False' ...

A variant is a method and its bindings, with semicolons between. It runs the pipeline's own stages in one
process and scores only after the last task, so it gives no forgetting or SCR, and changes no result.
"""

import shutil
import sys
import time
from pathlib import Path

import numpy as np

import stages  # noqa: F401  # isort: skip  (first: it puts src/ on the path)
from keepsight.benchmarking.in_process import Pipeline, beside
from keepsight.layout import Layout
from keepsight.params import load
from keepsight.scenarios.predictions import Evaluation


def measure(pipeline: Pipeline) -> str:
    pipeline.plan()
    started, tasks = time.perf_counter(), pipeline.params.tasks
    for link in tasks:
        pipeline.run("train", link.id)
        shutil.rmtree(pipeline.layout.checkpoint(link.after))
    seconds = time.perf_counter() - started
    pipeline.run("evaluate", len(tasks))
    last = Evaluation.load(pipeline.layout.evaluation(len(tasks)))
    changes = [one.accuracy() - one.frozen_accuracy() for one in last.upstream.values()]
    change = f"{np.mean(changes):+.1f}" if changes else "n/a"
    return f"{last.downstream.accuracy():.1f} | {change} | {seconds:.0f}"


def main(variants: list[str]) -> None:
    project = Layout(Path())
    print("| Variant | Last accuracy | Last zero-shot change | Training, s |\n|---|--:|--:|--:|")
    with beside(project, load(project.params)) as pipeline:
        for variant in variants:
            name, *bindings = (part.strip() for part in variant.split(";"))
            print(f"| `{variant}` | {measure(pipeline.changed(method=name, bindings=bindings))} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
