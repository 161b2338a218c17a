"""How many labels the review's order saves, in a simulation on stored features.

    python -m benchmarks.review_order PROJECT reproductions/review-order.json [--split val] [--datasets NAME...]

PROJECT has the datasets, as for `benchmarks.rivals.measure`. A first model learns two random photos of each class. The
simulated user labels the rest of the pool in the review's order, without mistakes, and teaches after every two or three
labels a class. Every label counts, the first two too. The rival gets 16 random photos of each class, which already
takes knowing the classes. Datasets that the file has are skipped, and the table of docs/review.md is printed.
"""

import argparse
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.rivals.samples import NEW, PAIR, PRACTICAL, Photos, Samples
from benchmarks.rivals.trial import Trial
from keepsight.data.sampling import ranks
from keepsight.inference import rejection
from keepsight.service.review import ordering

FIRST, RIVAL, FEWER = 2, 16, 11.2  # labels a class
STEPS = (5, 8, FEWER, 13.6, RIVAL)  # after which the user teaches
MOST_IN_POOL, FULL_POOL = 100, 60  # photos a class


def accuracy(trial: Trial, train: Photos) -> float:
    return float(100 * trial.answers(train)[0].mean())


def novelties(trial: Trial, train: Photos, asked: Photos) -> np.ndarray:
    texts, width = trial.samples.texts(trial.dataset), trial.samples.model.untouched.info.second_width
    fitted = rejection.fitted(
        train.labels, range(len(train)), texts, lambda chosen: (train.outputs[chosen], train.inner[chosen]), width
    )
    measure = rejection.required(fitted, rejection.measure(fitted))
    return rejection.novelties(measure, torch.tensor(asked.outputs), torch.tensor(asked.inner))


def reviewed(trial: Trial, pool: Photos, first: np.ndarray) -> Iterator[float]:
    """The accuracy after each of the steps. `first` is a mask of the pool."""
    is_labelled = first.copy()
    for labels in STEPS:
        train, waiting = pool[is_labelled], pool[~is_labelled]
        probabilities = trial.taught(train, None, None, np.arange(trial.count))(waiting).numpy()
        space = ordering.Space.of(train.outputs, train.inner)
        order = ordering.order(
            space.points(waiting.outputs, waiting.inner).astype(np.float16),
            ordering.doubt_of_label(probabilities),
            novelties(trial, train, waiting),
            space.points(train.outputs, train.inner),
        )
        is_labelled[np.flatnonzero(~is_labelled)[order[: int(labels * trial.count) - len(train)]]] = True
        yield accuracy(trial, pool[is_labelled])


def draw(trial: Trial) -> dict[str, Any]:
    places = ranks(trial.pool.labels, trial.seed)
    pool, places = trial.pool[places < MOST_IN_POOL], places[places < MOST_IN_POOL]
    shuffled = np.argsort(np.where(places < FIRST, -1, trial.random.rand(len(pool))))
    return {
        "smallest_class": int(np.bincount(pool.labels).min()),
        "rival": accuracy(trial, pool[places < RIVAL]),
        "shuffled": accuracy(trial, pool[np.sort(shuffled[: int(FEWER * trial.count)])]),
        "reviewed": list(reviewed(trial, pool, places < FIRST)),
    }


def table(results: Mapping[str, list[dict[str, Any]]]) -> str:
    full = [name for name, draws in results.items() if draws[0]["smallest_class"] >= FULL_POOL]
    groups = {f"`{name}`": [name] for name in full} | {"**Mean of these**": full}
    groups |= {f"`{name}`, with a smaller pool": [name] for name in results if name not in full}
    lines = [
        f"| Dataset | {RIVAL} random | {FEWER} shuffled | {FEWER} reviewed | Less {RIVAL} random | {RIVAL} reviewed |",
        "|---|--:|--:|--:|--:|--:|",
    ]
    for title, names in groups.items():
        figures = [[[run["rival"], run["shuffled"], *run["reviewed"]] for run in results[name]] for name in names]
        rival, shuffled, *steps = np.mean(figures, axis=0).T
        ours = steps[STEPS.index(FEWER)]
        error = np.std(ours - rival, ddof=1) / len(rival) ** 0.5
        cells = [f"{column.mean():.1f}" for column in (rival, shuffled, ours, steps[-1])]
        cells.insert(3, f"{np.mean(ours - rival):+.1f} ± {error:.1f}")
        lines.append(f"| {' | '.join([title, *cells])} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("project", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--datasets", nargs="+", default=[*PRACTICAL, *NEW])
    parser.add_argument("--split", choices=("test", "val"), default="test")
    parser.add_argument("--draws", type=int, default=10)
    given = parser.parse_args()
    samples = Samples(given.project, PAIR)
    results = json.loads(given.out.read_text(encoding="utf-8")) if given.out.exists() else {}
    for name in given.datasets:
        if name not in results:
            trials = [Trial(samples, name, "keepsight", RIVAL, seed, given.split) for seed in range(given.draws)]
            results[name] = json.loads(
                json.dumps(list(map(draw, trials))), parse_float=lambda text: round(float(text), 2)
            )
            given.out.write_text(json.dumps(results) + "\n", encoding="utf-8")
    print(table(results))


if __name__ == "__main__":
    main()
