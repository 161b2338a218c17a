"""The novelty of a photo: its promise, taught strangers, a subset of the classes, and very many classes."""

import numpy as np
import pytest
import torch

import keepsight
import tiny
from keepsight import Classifier, KeepsightError
from keepsight.artifacts import novelty
from keepsight.artifacts.novelty import STRANGER
from keepsight.inference import rejection
from keepsight.learning.novelty import NoveltyTest
from keepsight.metrics.arrays import unit

CENTRES = np.random.RandomState(0).randn(9, 32)
CENTRES[8] = CENTRES[0] + 0.35 * CENTRES[8]  # a look-alike of the first class


def drawn(labels, seed):
    return (CENTRES[labels] + 0.5 * np.random.RandomState(seed).randn(len(labels), 32)).astype("f")


def fitted(rows, labels, groups=None):
    texts = unit(CENTRES[: labels.max() + 1]).astype("f")
    return rejection.fitted(labels, groups or range(len(rows)), texts, lambda kept: (rows[kept], rows[kept, None]), 0)


def rejected(found, rows, rate=0.05, classes=None):
    x = torch.from_numpy(rows)
    return np.mean(rejection.novelties(rejection.measure(found, classes), x, x[:, None]) > 1 - rate)


@pytest.fixture(params=["kernel", "gaussians"])
def either_test(request, monkeypatch):
    if request.param == "gaussians":
        monkeypatch.setattr(rejection, "MOST_CLASSES", 2)
        monkeypatch.setattr(rejection, "GAUSSIANS_SHARE", 100)


@pytest.mark.parametrize("rate", [0.05, 0.2])
@pytest.mark.usefixtures("either_test")
def test_the_rate_holds_for_new_photos_and_strangers_are_turned_away(rate, tmp_path):
    labels = np.arange(6).repeat(100)
    novelty.save(tmp_path, fitted(drawn(labels, 1), labels))
    found = novelty.load(tmp_path)
    assert rejected(found, drawn(labels, 2), rate) == pytest.approx(rate, abs=0.035)
    assert rejected(found, drawn(np.full(50, 7), 3), rate) == 1


@pytest.mark.usefixtures("either_test")
def test_a_photo_that_is_near_all_classes_and_like_none_is_rejected():
    labels = np.arange(8).repeat(30)
    train = drawn(labels, 1)
    bland = (train.mean(0) + 0.1 * np.random.RandomState(2).randn(50, 32)).astype("f")
    assert rejected(fitted(train, labels), bland) > 0.9


@pytest.mark.usefixtures("either_test")
def test_copies_of_the_training_photos_do_not_make_rejection_stricter():
    labels, groups = np.arange(4).repeat(12), np.arange(48).repeat(4)
    copies = drawn(labels, 1)[groups] + 0.01 * np.random.RandomState(2).randn(len(groups), 32).astype("f")
    new = drawn(np.arange(4).repeat(100), 3)
    assert rejected(fitted(copies, labels[groups], groups.tolist()), new) < 0.12
    assert rejected(fitted(copies, labels[groups]), new) > 0.3


@pytest.mark.parametrize("spread", [0.002, 0.02, 0.2])
def test_tight_classes_reject_strangers_however_near_or_far(spread):
    labels, random = np.arange(6).repeat(16), np.random.RandomState(1)
    found = fitted((CENTRES[labels] + spread * random.randn(len(labels), 32)).astype("f"), labels)
    for distance in (0.7, 2, 20):
        assert rejected(found, (CENTRES[labels] + distance * random.randn(len(labels), 32)).astype("f")) == 1


def test_a_photo_that_differs_only_in_its_texture_is_rejected():
    def features(seed, texture):
        rows, inner = drawn(labels, seed), np.random.RandomState(seed).randn(len(labels), 4, 32).astype("f")
        inner[:, 1] = 0.3 * inner[:, 1] + CENTRES[texture]
        return rows, inner

    labels = np.arange(6).repeat(30)
    found = rejection.fitted(labels, range(180), unit(CENTRES[:6]).astype("f"), lambda _: features(1, 6), 0)
    same, other = (rejection.measure(found)(*map(torch.from_numpy, features(2, texture))) for texture in (6, 7))
    assert (same > 0.95).float().mean() < 0.1 < 0.95 < (other > 0.95).float().mean()


def test_held_out_photos_are_as_strange_as_under_a_fit_without_them(monkeypatch):
    labels = np.array([*np.arange(3).repeat(6), *[STRANGER] * 4])
    rows = drawn(np.where(labels == STRANGER, 8, labels), 1)
    familiar = rejection.fitted(
        labels, range(22), unit(CENTRES[:3]).astype("f"), lambda _: (rows, rows[:, :0, None]), 0
    )
    whole, held = NoveltyTest(familiar), (familiar.folds == 0) & (labels != STRANGER)
    kernel = whole._kernel  # its shape, and each class's usual cosine and gap, are those of all photos

    class Rest:
        def __init__(self, *_, **__):
            self.gram = lambda: kernel.gram()[~held][:, ~held]

        def __call__(self, x):
            return kernel(x)[:, ~held]

    monkeypatch.setattr("keepsight.learning.novelty.Kernel", Rest)
    monkeypatch.setattr("keepsight.learning.novelty.share_below", lambda strangeness, _: strangeness)
    kept = {key: getattr(familiar, key)[~held] for key in ("rows", "labels", "folds")}
    without = NoveltyTest(novelty.Familiar(**vars(familiar) | kept))
    without._usual_cosines, without._usual_gaps = whole._usual_cosines, whole._usual_gaps
    x = torch.from_numpy(rows[held])
    torch.testing.assert_close(without(x, x[:, :0, None]), whole.held_out[:3], atol=0.03, rtol=0)


def test_taught_strangers_turn_a_look_alike_away_and_keep_the_known_photos():
    labels, twins = np.arange(8).repeat(16), drawn(np.full(200, 8), 3)
    train, new = drawn(np.array([*labels, *[8] * 16]), 1), drawn(labels.repeat(5), 2)
    plain, taught = fitted(train[: len(labels)], labels), fitted(train, np.array([*labels, *[STRANGER] * 16]))
    assert rejected(plain, twins) < 0.5 < 0.85 < rejected(taught, twins)
    assert rejected(taught, new) < 0.09


def test_among_some_classes_the_others_are_strangers():
    labels = np.arange(6).repeat(30)
    found, new = fitted(drawn(labels, 1), labels), drawn(labels, 2)
    assert rejected(found, new[labels < 3], classes=[0, 1, 2]) < 0.1
    assert rejected(found, new[labels >= 3], classes=[0, 1, 2]) == 1


def test_too_many_classes_refuse_what_only_the_kernel_can_do(monkeypatch):
    monkeypatch.setattr(rejection, "MOST_CLASSES", 2)
    labels = np.arange(3).repeat(5)
    with pytest.raises(KeepsightError, match="only some of the classes"):
        rejection.measure(fitted(drawn(labels, 1), labels), [0, 1])
    with pytest.raises(KeepsightError, match="Strangers can be taught"):
        fitted(drawn(labels, 1), np.array([STRANGER, *labels[1:]]))


def test_an_estimator_keeps_its_strangers_and_an_export_rejects_among_some_classes(clip_source, tmp_path):
    def twins(numbers):
        return [tiny.scene(["ant"] * 3 + ["yak"], number) for number in numbers]

    names = tiny.CLASSES[:4]
    X, y = [tiny.picture(name, n) for name in names for n in range(12)], np.repeat(names, 12)
    ours = Classifier(f"local-dir:{clip_source}", precision="float32").fit(X[:36], y[:36])
    before, probabilities = ours.novelty(twins(range(50, 70))), ours.predict_proba(X)
    ours.partial_fit([], [], strangers=twins(range(20, 36))).save(tmp_path / "taught")
    assert np.array_equal(ours.predict_proba(X), probabilities)
    later = Classifier.load(tmp_path / "taught").partial_fit(X[36:], y[36:])
    assert ours.novelty(twins(range(50, 70))).mean() >= before.mean()
    assert later.predict(twins(range(50, 70)), reject=True).tolist() == [None] * 20
    assert len(later._model.record.strangers) == 16

    later.save(tmp_path / "later")
    model, asked = keepsight.load(tmp_path / "later"), [tiny.picture(name, 60) for name in names]
    assert [row["novelty"] for row in model.predict(asked)] == pytest.approx(later.novelty(asked).tolist())
    assert [row["label"] for row in model.predict(asked, ["bee", "cat"], reject=0.02)] == [None, "bee", "cat", None]
