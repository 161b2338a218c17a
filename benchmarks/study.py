"""Rerun the tables of docs/results.md.

    python -m benchmarks.study [STUDY ...] [--method M ...]

It needs the datasets in data/, and rewrites params.yaml. DVC makes and caches each study's frozen features. The
methods then run through the same stages in this process. study/NAME/ gets each run's results, and the table.
"""

import argparse
import contextlib
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import stages  # noqa: F401  # isort: skip  (first: it puts src/ on the path)
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.storage import read_json
from keepsight.benchmarking.in_process import beside
from keepsight.learning.configuration import method_files
from keepsight.metrics.bootstrap import bounds
from keepsight.params import load

OUT = Path("study")
STITCHED = "starter --backbone stitched-vit-b16 --upstream cifar10,caltech101,clipart-objects"
FROZEN = ("zero-shot", "prototype", "gda", "area", "keepsight")


@dataclass(frozen=True)
class Study:
    choice: str  # for `keepsight use`
    methods: tuple[str, ...] = ()  # by default all of the scenario
    order_seeds: tuple[int, ...] = ()  # by default the order of the labels


def on_frozen_features(dataset: str, budget: str) -> Study:
    choice = f"{STITCHED} --image-size 0 --upstream-budget 200 --downstream {dataset} {budget}"
    return Study(choice, FROZEN, order_seeds=(1993, 1994, 1995))


STUDIES = {
    "eurosat": on_frozen_features("eurosat", "--shots 100 --test-shots 50"),
    "cifar100": on_frozen_features("cifar100", "--shots 20 --test-shots 10 --tasks 10"),
    "fashion": on_frozen_features("fashion_mnist", "--shots 32 --test-shots 30"),
    "towers": Study(f"{STITCHED} --upstream-budget 50 --downstream fashion_mnist --shots 16 --test-shots 30"),
    "voc": Study(
        "voc-b0-c4 --backbone stitched-vit-b16 --image-size 112 --shots 15 --test-shots 10 --tuning small "
        "--upstream clipart-clothing"
    ),
    "flickr8k": Study("starter-captions --downstream flickr8k --shots 32 --test-shots 24"),
}


def command(*words: str) -> None:
    subprocess.run([sys.executable, "-m", *words], check=True)


def run(name: str, only: list[str]) -> None:
    study, project = STUDIES[name], Layout(Path())
    command("keepsight", "use", *study.choice.split(), "--method", "zero-shot")
    command("dvc", "repro", "plan")
    params = load(project.params)
    methods = study.methods or method_files(Path("gin"), params.scenario)
    with beside(project, params) as pipeline:
        for method in [one for one in methods if one in only or not only]:
            for seed in study.order_seeds or [None]:
                order = {} if seed is None else {"order": "shuffled", "order_seed": seed}
                print(f"{name}: {method}", *order.values())
                (one := pipeline.changed(method=method, **order)).plan()
                one.finish()
                shutil.copytree(one.layout.results, OUT / name / f"{method}-{seed or 'label'}", dirs_exist_ok=True)
    runs = sorted(str(folder) for folder in (OUT / name).iterdir() if folder.is_dir())
    command("keepsight", "compare", *runs, "--out", str(OUT / name / "table.md"))


def mean_over_datasets(method: str) -> tuple[float, np.ndarray]:
    """Last accuracy over the three studies on frozen features, and the same in the resamples that all methods share."""
    runs = [one for name in ("eurosat", "cifar100", "fashion") for one in sorted((OUT / name).glob(f"{method}-1*"))]
    if len(runs) < 9:
        raise FileNotFoundError(method)
    last = np.mean([read_json(one / "summary.json")["last_accuracy"] for one in runs])
    return float(last), np.mean([read_json(one / "details.json")["resampled"]["score"] for one in runs], axis=0)


def print_margins() -> None:
    ours, resampled = mean_over_datasets("keepsight")
    for method in FROZEN[:-1]:
        last, theirs = mean_over_datasets(method)
        low, high = bounds(resampled - theirs)
        print(f"keepsight {ours:.1f}, {method} {last:.1f}: {ours - last:+.1f} [{low:+.1f}, {high:+.1f}]")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=", ".join(STUDIES))
    parser.add_argument("--method", action="append", default=[], help="run only this one")
    arguments = parser.parse_args()
    if strangers := set(arguments.studies) - set(STUDIES):
        parser.error(f"no study is called {', '.join(strangers)}")
    for chosen in arguments.studies or STUDIES:
        run(chosen, arguments.method)
    with contextlib.suppress(FileNotFoundError):  # until all three have run
        print_margins()
