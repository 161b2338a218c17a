"""The tagger against the frozen model and a logistic regression, on samples of VOC and COCO, as JSON.

    python -m benchmarks.tagging VOC COCO [--parts scores,appends,intervals,speed,declip] [--validation]

Settings are chosen with `--validation`, which leaves the test photos alone and scores unused training photos.
benchmarks/results/tagging.json has the result on the test photos, and docs/methods/keepsight.md explains it.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import tagging_baselines
from keepsight import Tagger
from keepsight.artifacts import marks
from keepsight.data.readers import detection
from keepsight.metrics import presence, tag_intervals
from keepsight.metrics.arrays import Array

FEW, DRAWS = 60, 3
BACKBONE = "clip-vit-b16"
FOUR_TAGS = {"voc": ["bicycle", "dog", "horse", "person"], "coco": ["car", "chair", "dining table", "person"]}


@dataclass(frozen=True)
class Photos:
    files: list[Path]
    names: list[str]  # sorted, as a tagger's `classes_` are
    marks: Array

    def __getitem__(self, rows: Array) -> "Photos":
        return replace(self, files=[self.files[row] for row in rows], marks=self.marks[rows])

    def with_tags(self, names: Sequence[str]) -> "Photos":
        return Photos(self.files, sorted(names), self.marks[:, [self.names.index(name) for name in sorted(names)]])

    @property
    def y(self) -> list[dict[str, int]]:
        return [dict(zip(self.names, row, strict=True)) for row in self.marks.tolist()]

    def given(self, tagger: Tagger, **demand: Any) -> Array:
        return np.array([[name in tags for name in self.names] for tags in tagger.predict(self.files, **demand)])


@dataclass(frozen=True)
class Dataset:
    train: Photos
    test: Photos | None  # None while settings are chosen

    def draw(self, count: int | None, seed: int) -> tuple[Photos, Photos]:
        """So many training photos, and the photos to score."""
        order = np.random.RandomState(seed).permutation(len(self.train.files))
        if self.test:
            return self.train[order[:count]], self.test
        count = count or 2 * len(order) // 3
        return self.train[order[:count]], self.train[order[count:][-600:]]


def read(folder: Path, validation: bool) -> Dataset:
    with tempfile.TemporaryDirectory() as scratch:
        listing = detection.read(folder, Path(scratch))
    entries = [entry for entry in listing.entries if listing.is_used(entry)]
    names = sorted({name for entry in entries for name in entry.labels})

    def photos(is_train: bool) -> Photos:
        own = [entry for entry in entries if (entry.split == "train") == is_train]
        shown = np.array([[name in entry.labels for name in names] for entry in own])
        checked = np.array([[name not in entry.unchecked for name in names] for entry in own])
        return Photos([entry.blob.path for entry in own], names, marks.of(shown, checked))

    return Dataset(photos(True), None if validation else photos(False))


def cases(datasets: dict[str, Dataset]) -> Iterator[tuple[str, Dataset]]:
    for name, dataset in datasets.items():
        four = FOUR_TAGS[name]
        yield f"{name}, all tags", dataset
        yield (
            f"{name}, four tags",
            Dataset(dataset.train.with_tags(four), dataset.test and dataset.test.with_tags(four)),
        )


def figures(given: Array, table: Array) -> dict[str, float]:
    truth, checked = table == marks.PRESENT, marks.is_checked(table)
    counts, shown = presence.confusion(given, truth, checked), truth.sum(1)
    found = {key: value or 0.0 for key, value in presence.pooled(counts)._asdict().items()}
    found["mean_f1"] = presence.decisions(counts).cf1
    if (shown == 0).any():
        found["untagged_photos"] = (shown == 0).sum()
        found["untagged_given_one"] = 100 * (given & checked)[shown == 0].any(1).mean()
    return found | {
        "two_tag_photos": (shown == 2).sum(),
        "given_both": 100 * (given | ~truth)[shown == 2].all(1).mean(),
    }


def mean_of(rows: Sequence[dict[str, float]]) -> dict[str, Any]:
    means = {key: round(float(np.mean([row[key] for row in rows if key in row])), 1) for key in rows[0]}
    return means | {"f1_by_draw": [round(row["f1"], 1) for row in rows]}


def scores(datasets: dict[str, Dataset]) -> dict[str, Any]:
    """Each baseline has several variants, and the one with the best F1 on the scored photos stands for it."""
    found = {}
    for title, dataset in cases(datasets):
        for count in (FEW, None):
            rows: dict[str, list[dict[str, float]]] = {}
            for seed in range(DRAWS if count else 1):  # all photos are the same in every draw
                train, test = dataset.draw(count, seed)
                tagger = Tagger(BACKBONE).fit(train.files, train.y)
                frozen = Tagger(BACKBONE, method="zero-shot").fit(train.files, train.y)
                answers = {
                    "tagger": test.given(tagger),
                    "tagger, precision 0.9": test.given(tagger, min_precision=0.9),
                    "tagger, recall 0.9": test.given(tagger, min_recall=0.9),
                    "frozen: each tag by itself": test.given(frozen),
                    **tagging_baselines.answers(frozen, train.files, train.marks, test.files),
                }
                for name, given in answers.items():
                    rows.setdefault(name, []).append(figures(given, test.marks))
            means = {name: mean_of(own) for name, own in rows.items()}
            case = {name: own for name, own in means.items() if name.startswith("tagger")}
            for kind in ("frozen", "logistic"):
                variants = {name: own["f1"] for name, own in means.items() if name.startswith(kind)}
                case[kind] = means[max(variants, key=variants.__getitem__)] | {"variants": variants}
            found[f"{title}, {len(train.files)} photos"] = case
    return found


def appends(datasets: dict[str, Dataset]) -> dict[str, Any]:
    """Four tags on 60 photos, and then a batch with 12 photos of each new tag and no others."""
    dataset, four, found = datasets["voc"], FOUR_TAGS["voc"], {}
    others = [name for name in dataset.train.names if name not in four]
    for count in (1, 2):
        rows = []
        for seed in range(10):
            pool, test = dataset.draw(600, seed)
            new = np.random.RandomState(seed).choice(others, count, replace=False).tolist()
            first, later = pool[np.arange(FEW)].with_tags(four), pool[np.arange(FEW, 600)].with_tags(new)
            batch = later[
                np.unique(np.concatenate([np.flatnonzero(own == marks.PRESENT)[:12] for own in later.marks.T]))
            ]
            tagger = Tagger(BACKBONE).fit(first.files, first.y)
            before = test.with_tags(four).given(tagger)
            tagger.partial_fit(batch.files, batch.y)
            counts = presence.confusion(test.with_tags(new).given(tagger), *_masks(test.with_tags(new).marks))
            changed = 100 * (test.with_tags(four).given(tagger) != before).mean()
            rows.append({"earlier_answers_changed": changed, **presence.pooled(counts)._asdict()})
        found[f"{count} new tag(s)"] = mean_of([{key: value or 0.0 for key, value in row.items()} for row in rows])
    return found


def intervals(datasets: dict[str, Dataset]) -> dict[str, Any]:
    """Of 60 photos, 12 are tested, as `keepsight add` splits them. In how many of 10 draws do its intervals hold?"""
    found = {}
    for title, dataset in cases(datasets):
        covered, widths = [], []
        for seed in range(10):
            own, new = dataset.draw(FEW, seed)
            tested, train = own[np.arange(12)], own[np.arange(12, FEW)]
            tagger = Tagger(BACKBONE).fit(train.files, train.y)
            (truth, checked), groups = _masks(tested.marks), np.arange(12)
            of_f1 = tag_intervals.of_f1(tested.given(tagger) & checked, truth, groups)
            of_map = tag_intervals.of_map(_precisions(tagger, tested), truth, groups)
            f1, mean_precision = figures(new.given(tagger), new.marks)["f1"], np.nanmean(_precisions(tagger, new))
            covered.append([of_f1[0] <= f1 <= of_f1[1], of_map[0] <= mean_precision <= of_map[1]])
            widths.append(of_f1[1] - of_f1[0])
        f1_count, map_count = np.sum(covered, 0).tolist()
        found[title] = {"f1_covered": f1_count, "map_covered": map_count, "f1_width": round(float(np.mean(widths)), 1)}
    return found


def speed(datasets: dict[str, Dataset]) -> dict[str, Any]:
    """Processor seconds of teaching the core, thresholds included, once photos and names are encoded."""
    found = {}
    for name, dataset in datasets.items():
        for count in (FEW, None):
            train, _ = dataset.draw(count, 0)
            model = Tagger(BACKBONE).fit(train.files, train.y)._model
            seconds = []
            for _ in range(3):
                started = time.process_time()
                model._taught(model.record, "edit", 0)
                seconds.append(time.process_time() - started)
            found[f"{name}, all tags, {len(train.files)} photos"] = round(min(seconds), 2)
    return found


def declip(datasets: dict[str, Dataset]) -> dict[str, Any]:
    found = {}
    for title, dataset in cases(datasets):
        rows: dict[str, list[dict[str, float]]] = {"declip": [], "zero-shot": [], "keepsight": []}
        for seed in range(DRAWS):
            train, test = dataset.draw(FEW, seed)
            for method, own in rows.items():
                own.append(figures(test.given(Tagger("clip-vit-b32", method).fit(train.files, train.y)), test.marks))
        found[title] = {method: mean_of(own) for method, own in rows.items()}
    return found


def _masks(table: Array) -> tuple[Array, Array]:
    return table == marks.PRESENT, marks.is_checked(table)


def _precisions(tagger: Tagger, photos: Photos) -> Array:
    truth, checked = _masks(photos.marks)
    return presence.average_precisions(np.where(checked, tagger.predict_proba(photos.files), -1), truth)


PARTS: dict[str, Callable[[dict[str, Dataset]], dict[str, Any]]] = {
    part.__name__: part for part in (scores, appends, intervals, speed, declip)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voc", type=Path)
    parser.add_argument("coco", type=Path)
    parser.add_argument("--parts", default=",".join(PARTS))
    parser.add_argument("--validation", action="store_true")
    given = parser.parse_args()
    datasets = {name: read(getattr(given, name), given.validation) for name in FOUR_TAGS}
    print(json.dumps({part: PARTS[part](datasets) for part in given.parts.split(",")}, indent=1))


if __name__ == "__main__":
    main()
