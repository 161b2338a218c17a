from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tiny
from keepsight.artifacts import embeddings
from keepsight.artifacts.checkpoint import Checkpoint
from keepsight.artifacts.plan_files import Part
from keepsight.artifacts.selected import Selected
from keepsight.artifacts.store import Card
from keepsight.data import sampling
from keepsight.data.tasks import order_classes, split_classes
from keepsight.errors import KeepsightError
from keepsight.learning.method import Learner
from keepsight.params import Params, chain
from keepsight.scenarios.parts import planning

NAMES = ["ant", "Bee", "cat", "dog"]
class_sizes = st.lists(st.integers(1, 30), min_size=2, max_size=6)


class FakeShards:
    def __init__(self, **sizes):
        self.card = Card([], [], sizes, "")

    def labels(self, split):
        return np.repeat(np.arange(len(self.card.counts[split])), self.card.counts[split])

    def pixels(self, split, ids):
        return ids.tolist()


def card(names, train=5, test=5):
    return Card(names, ["{}"], {"train": [train] * len(names), "test": [test] * len(names)}, "")


def test_the_fields_orders():
    names = [str(label) for label in range(100)]
    assert order_classes(names, "label", 7) == list(range(100))
    assert order_classes(names, "shuffled", 1993)[:5] == [68, 56, 78, 8, 23]
    shuffled = list(range(100))
    np.random.Generator(np.random.PCG64(2025)).shuffle(shuffled)
    assert order_classes(names, "pcg64", 2025) == shuffled


def test_a_given_order_takes_names_in_any_case_and_labels():
    assert order_classes(NAMES, ["DOG", "bee", 0, "cat"], 0) == [3, 1, 0, 2]


@given(st.integers(1, 60), st.data())
def test_tasks_cover_the_classes_and_early_ones_take_the_remainder(count, data):
    tasks = data.draw(st.integers(1, count))
    groups = split_classes(list(range(count)), tasks, 0)
    share, remainder = divmod(count, tasks)
    assert [len(group) for group in groups] == [share + 1] * remainder + [share] * (tasks - remainder)
    assert [label for group in groups for label in group] == list(range(count))


def test_a_base_task_counts_as_one_of_the_tasks():
    assert [len(group) for group in split_classes(list(range(100)), 6, 50)] == [50, 10, 10, 10, 10, 10]


def test_a_subset_and_an_appended_dataset():
    params = Params(downstream="a", appended=["b"], tasks=chain(3), classes=3, order=[3, 2, 1])
    tasks = planning.assign(planning.curriculum(params), {"a": card(NAMES), "b": card(["oak", "elm"])})
    assert tasks == [("a", [3, 2]), ("a", [1]), ("b", [0, 1])]


@pytest.mark.parametrize(
    ("values", "cards", "message"),
    [
        ({"tasks": chain(5)}, {}, "4 classes cannot be split into 5 tasks"),
        ({"base": 4}, {}, "with a base task of 4"),
        ({"base": 2, "tasks": chain(1)}, {}, "with a base task of 2"),
        ({"classes": 9}, {}, "has only 4"),
        ({"order": ["ant", "cat"]}, {}, "lists 2 of 4 classes"),
        ({"order": ["ant", "ant", 1, 2]}, {}, "more than once: ant"),
        ({"order": ["aunt"]}, {}, "Did you mean 'ant'"),
        ({"order": [4]}, {}, "labels run from 0 to 3"),
        ({"appended": ["b"]}, {"b": card(["bee", "elm"])}, "come twice: bee"),
        ({}, {"a": card(NAMES, train=0)}, "can only be upstream"),
        ({}, {"a": card(NAMES, test=0)}, r"Task 1 \(ant, Bee\) has no test image"),
        ({"scored_on": "validation"}, {"a": card(NAMES, train=1)}, "has no validation image"),
    ],
)
def test_an_impossible_plan_is_refused(values, cards, message):
    with pytest.raises(KeepsightError, match=message):
        planning.check(Params(**{"downstream": "a", "tasks": chain(2)} | values), {"a": card(NAMES)} | cards)


@given(class_sizes, st.integers(1, 10), st.integers(0, 99))
def test_shots_are_per_class_and_nested(sizes, shots, seed):
    shards = FakeShards(train=sizes)
    few, more = (sampling.training_images(shards, count, "test", seed).ids for count in (shots, shots + 3))
    assert np.bincount(shards.labels("train")[few]).tolist() == [min(size, shots) for size in sizes]
    assert set(few) <= set(more)


@given(class_sizes, st.integers(0, 99))
def test_validation_images_are_never_trained_on(sizes, seed):
    shards = FakeShards(train=sizes)
    trained = sampling.training_images(shards, None, "validation", seed)
    scored = sampling.scored_images(shards, None, None, "validation", seed)
    assert scored.split == "train"
    assert sorted([*trained.ids, *scored.ids]) == list(range(sum(sizes)))
    assert set(shards.labels("train")[trained.ids]) == set(range(len(sizes)))


def test_a_datasets_own_validation_split_is_used():
    shards = FakeShards(train=[5, 5], val=[2, 2])
    assert sampling.scored_images(shards, None, None, "validation", 0).split == "val"
    assert len(sampling.training_images(shards, None, "validation", 0).ids) == 10


def test_a_budget_keeps_the_classes_in_proportion():
    shards = FakeShards(test=[100, 50, 10])
    chosen, other = (sampling.scored_images(shards, None, 16, "test", seed).ids for seed in (0, 1))
    assert np.bincount(shards.labels("test")[chosen]).tolist() == [10, 5, 1]
    assert chosen.tolist() != other.tolist()


def test_a_class_keeps_its_id_in_any_order_and_a_checkpoint_of_other_classes_is_refused(encoded, tmp_path):
    first = encoded.copy(tmp_path / "first", method="prototype").plan().train(1)
    other = first.copy(tmp_path / "other", order=[5, 1, 0, 2, 3, 4]).call("plan")
    assert Checkpoint.load(first.layout.checkpoint(1)).class_ids == ["animals/ant", "animals/bee"]
    assert other.scored(1)[0][1].ids == ("animals/fox", "animals/bee")
    with pytest.raises(KeepsightError, match="has learned other classes than the plan says"):
        other.train(2)


def test_a_method_that_cannot_make_the_plans_change_is_refused_before_any_work(encoded, tmp_path, monkeypatch):
    monkeypatch.setattr(Learner, "supports", {"revisit"})
    with pytest.raises(KeepsightError, match="area cannot learn new classes"):
        encoded.copy(tmp_path / "w", method="area").call("check", "method")


def test_selecting_the_images_of_many_tasks_looks_at_each_image_once(encoded):
    datasets = encoded.layout.datasets()
    parts = [Part("animals", [label], [name], {}) for label, name in enumerate(tiny.CLASSES)]
    with (
        mock.patch.object(Part, "targets", autospec=True, side_effect=Part.targets) as targets,
        mock.patch.object(embeddings, "blobs", wraps=embeddings.blobs) as listing,
    ):
        selected = Selected.of(datasets, "training", parts)
        assert len(selected.inner()) == len(datasets.features("animals", "training").ids)
    assert sum(len(call.args[2]) for call in targets.call_args_list) == len(selected)
    assert listing.call_count == 1
