"""No class is compared with every other one, and the results are those of doing so."""

import itertools
from unittest import mock

import numpy as np
import pytest
import torch

from keepsight.data import matching
from keepsight.data.history import Contents, History
from keepsight.data.matching import Index, KnownClass
from keepsight.errors import KeepsightError
from keepsight.inference import asking
from keepsight.learning.method import softmax_logits
from keepsight.params import Edit

WORDS = ("fly", "berry", "box", "wren", "red apple", "grade a", "ox", "4133_gala", "n0123_crow", "7_milk", "0042", "猫")


def variants(word):
    yield from (word, word.upper(), word.replace(" ", ""), word.lstrip("0"), word.partition("_")[0], f"{word}_x")
    yield word.partition("_")[2] or "٤٢"
    for at in range(len(word) + 1):
        before, after = word[:at], word[at:]
        yield from (before + inserted + after for inserted in ("s", "es", "ies", " "))
        yield from (before + after[1:], f"{before}e{after[1:]}", f"{before}ies{after[1:]}")
        yield before + after[1::-1] + after[2:]


def outcome(call, *arguments):
    try:
        return call(*arguments)
    except KeepsightError as error:
        return str(error)


@pytest.mark.parametrize("word", WORDS)
def test_the_near_classes_give_the_same_verdict_as_all(word):
    spellings = list(dict.fromkeys(filter(str.strip, variants(word))))
    kinds = set()
    for ids, asked in (([word], spellings), (spellings[1:], [word])):
        known = [KnownClass(class_id, class_id.rpartition("_")[2], label) for label, class_id in enumerate(ids)]
        for spelling, classes in itertools.product(asked, [known, *([other] for other in known)]):
            near = Index(classes).near(spelling)
            kinds.add((verdict := matching.verdict(spelling, spelling, classes, [])).kind)
            assert matching.verdict(spelling, spelling, near, []) == verdict
            assert outcome(matching.find, spelling, near) == outcome(matching.find, spelling, classes)
    assert kinds >= {"same", "new"}


def names(count, seed):
    return ["".join(letters) for letters in np.random.RandomState(seed).choice(list("abcdefghijklmnop"), (count, 9))]


def contents(ids):
    return Contents(ids, ids, ["train"], *[None] * 4)


def compared(work):
    """The pairs of a word and a class that `verdict` and `find` are given."""
    with (
        mock.patch.object(matching, "verdict", wraps=matching.verdict) as verdict,
        mock.patch.object(matching, "find", wraps=matching.find) as find,
    ):
        work()
    pairs = [len(call.args[2]) for call in verdict.call_args_list] + [len(call.args[1]) for call in find.call_args_list]
    return sum(pairs)


def test_an_append_and_a_question_compare_each_word_with_its_own_class_alone():
    old, new = names(200, 0), names(200, 1)
    history = History({"first": contents(old), "more": contents([*old, *new])})
    history.add("first", range(200), updates=False)
    assert compared(lambda: history.add("more", range(400), updates=True)) == 200
    assert [known.id for known in history.classes] == [*old, *new]
    assert compared(lambda: asking.places_of([*old, *new], old, old)) == 200
    assert compared(lambda: asking.meant([*old, *new], old, old)) == 200


def test_an_append_finds_the_classes_as_the_edits_have_left_them():
    history = History({"first": contents(["crow", "rook", "gull", "wren"]), "more": contents(["rook", "tern", "wren"])})
    history.add("first", range(4), updates=False)
    history.apply(Edit(after="first", merge=[("rook", "crow")], rename=[("gull", "tern")], remove=["wren"]))
    history.add("more", range(3), updates=True)
    assert [known and known.id for known in history.tasks[-1].routes.values()] == ["crow", "gull", None]


def test_the_logit_of_a_softmax_keeps_its_digits_also_for_a_sure_answer():
    scores = torch.tensor([[90.0, 0, -90, 1], [3, 3, -50, -50], [0, 0, 0, 0], [-1, 20, 19.5, 0]])
    others = scores.double()[:, None].masked_fill(torch.eye(4, dtype=torch.bool), -torch.inf).logsumexp(2)
    torch.testing.assert_close(softmax_logits(scores), (scores - others).float())
