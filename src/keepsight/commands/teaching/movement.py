"""How the score moved from one finished run to the next, on the test photos that both have scored."""

from collections import Counter, deque
from dataclasses import dataclass

import numpy as np

from keepsight.artifacts.presence import load_all
from keepsight.artifacts.run_files import RunFiles
from keepsight.errors import brief
from keepsight.report.text import counted, number
from keepsight.scenarios.multi_label.answers import Answers


@dataclass(frozen=True)
class Answered:
    """One test photo, with classes by their ids."""

    truth: frozenset[str]
    given: frozenset[str]
    checked: frozenset[str] | None  # None with one label a photo


Scored = dict[bytes, Answered]  # by pixel digest


def of_classifier(run: RunFiles) -> Scored:
    last, ids = run.evaluations[-1].downstream, run.own_ids
    datasets = [run.plan.tasks[task].dataset for task in last.tasks]
    found = {}
    for pixels, label, answer in zip(_pixels(run, datasets, last.ids.tolist()), last.labels, last.method, strict=True):
        found[pixels] = Answered(frozenset([ids[label]]), frozenset([ids[answer]]), None)
    return found


def of_tagger(run: RunFiles) -> Scored:
    (state,) = deque(load_all(run.evaluation_folders), maxlen=1)
    last = Answers.of(state, list(dict.fromkeys(part.dataset for part in run.plan.tasks))).counted(is_tagger=True)
    masks = zip(last.truth & last.checked, last.given() & last.checked, last.checked, strict=True)
    found = {}
    for pixels, rows in zip(_pixels(run, last.datasets.tolist(), last.ids.tolist()), masks, strict=True):
        found[pixels] = Answered(*(frozenset(run.own_ids[place] for place in np.flatnonzero(row)) for row in rows))
    return found


def _pixels(run: RunFiles, datasets: list[str], ids: list[int]) -> list[bytes]:
    by_id = {}
    for name in set(datasets):
        features = run.datasets.features(name, "scored")
        digests = run.datasets.shards(name).pixels(features.split, features.ids)
        by_id[name] = dict(zip(features.ids.tolist(), digests, strict=True))
    return [by_id[name][number] for name, number in zip(datasets, ids, strict=True)]


def described(before: Scored, after: Scored, measure: str) -> list[str]:
    """Both models are held to today's labels, so that a corrected test photo is no gain or loss by itself."""
    pairs = [(before[pixels], now) for pixels, now in after.items() if pixels in before]
    lines = []
    if pairs:
        then = [_as_of(earlier, now, earlier.given) for earlier, now in pairs]
        now = [_as_of(earlier, now, now.given) for earlier, now in pairs]
        lines.append(
            f"On the {counted(len(pairs), 'test photo')} that it had before, the {measure} went from "
            f"{number(_score(then))} to {number(_score(now))}."
        )
        lines += _by_class(then, now)
    if new := [now for pixels, now in after.items() if pixels not in before]:
        lines.append(f"On the {counted(len(new), 'new test photo')}, the {measure} is {number(_score(new))}.")
    return lines


def _as_of(earlier: Answered, now: Answered, given: frozenset[str]) -> Answered:
    """Of tags, only those count that both runs have checked on the photo."""
    if earlier.checked is None or now.checked is None:
        return Answered(now.truth, given, None)
    both = earlier.checked & now.checked
    return Answered(now.truth & both, given & both, both)


def _score(photos: list[Answered]) -> float | None:
    """The F1 of the pooled counts. With one label a photo, that is the accuracy."""
    total = sum(len(photo.truth) + len(photo.given) for photo in photos)
    return 200 * sum(len(photo.truth & photo.given) for photo in photos) / total if total else None


def _by_class(then: list[Answered], now: list[Answered]) -> list[str]:
    fixed, broken = Counter[str](), Counter[str]()
    for earlier, later in zip(then, now, strict=True):
        was_wrong, is_wrong = (_wrong(photo) for photo in (earlier, later))
        fixed.update(sorted(was_wrong - is_wrong))
        broken.update(sorted(is_wrong - was_wrong))
    lines = []
    for word, counts in (("Now right", fixed), ("Now wrong", broken)):
        if counts:
            lines.append(f"  {word}: {brief((f'{count} of {name}' for name, count in counts.most_common()), 8)}.")
    return lines


def _wrong(photo: Answered) -> frozenset[str]:
    return photo.truth - photo.given if photo.checked is None else photo.truth ^ photo.given
