"""Run variants of methods on a project's datasets, and add a line for each run to a JSON Lines file.

    python -m benchmarks.rivals.measure PROJECT OUT.jsonl --split val --datasets grocery 'rail; gamma = 0.3' keepsight

A run that the file has already is skipped. The variants' mean accuracies are printed at the end.
"""

import argparse
import itertools
import json
from pathlib import Path

import numpy as np

from benchmarks.rivals.samples import PAIR, SEEDS, Samples
from benchmarks.rivals.trial import PROTOCOLS, Figures, Trial

Key = tuple[str, str, str, str, str, int, int]  # the backbone, protocol, split, dataset, variant, shots and seed


def read(path: Path) -> dict[Key, Figures]:
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return {tuple(key): figures for key, figures in map(json.loads, lines)}


def main(given: argparse.Namespace) -> None:
    samples, done, accuracies = Samples(given.project, given.backbone), read(given.out), {}
    for run in itertools.product(given.datasets, given.variants, given.shots, range(given.seeds)):
        if (key := (given.backbone, given.protocol, given.split, *run)) not in done:
            figures = PROTOCOLS[given.protocol](Trial(samples, *run, given.split))
            done[key] = {name: np.round(value, 2).tolist() for name, value in figures.items()}
            with given.out.open("a", encoding="utf-8") as file:
                file.write(json.dumps([key, done[key]], separators=(",", ":")) + "\n")
        if "accuracy" in done[key]:
            accuracies.setdefault(run[1], {}).setdefault(run[2], []).append(done[key]["accuracy"])
    for variant, by_shots in accuracies.items():
        means = [np.mean(values) for values in by_shots.values()]
        print(f"{np.mean(means):6.2f} |", *(f"{mean:5.1f}" for mean in means), "|", variant)


def arguments(words: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("variants", nargs="+")
    parser.add_argument("--split", choices=("val", "test"), required=True)
    parser.add_argument("--datasets", type=lambda text: text.split(","), required=True)
    parser.add_argument("--protocol", choices=PROTOCOLS, default="few-shot")
    parser.add_argument("--backbone", default=PAIR)
    parser.add_argument("--shots", type=lambda text: [int(one) for one in text.split(",")], default=(1, 4, 16))
    parser.add_argument("--seeds", type=int, choices=range(1, SEEDS + 1), default=SEEDS)
    return parser.parse_args(words)


if __name__ == "__main__":
    main(arguments())
